//! The BiLSTM's recurrence. A task takes a tile of similarly long sequences through all their steps, so that each step
//! is one matrix product on data in its own cache. Sequences are sorted, so those still running are the tile's first.

use rayon::prelude::*;

use super::Cpu;
use super::math::{tanh_in_place, tanh_or_sigmoid, vectorised};
use super::matmul::{Strided, product};
use super::memory::round;
use super::threads::split_rows;
use crate::backend::ops::{Lstm, LstmBackward, LstmLayout, LstmShape};
use crate::backend::records::Span;
use crate::backend::{Precision, Real};

/// Gates are in PyTorch's order. The recurrent weights are stored state by gates and then gates by hidden, so that
/// each pass reads whole rows.
pub fn layout(shape: LstmShape) -> LstmLayout {
    let (gates, hidden) = (shape.gates(), shape.hidden);
    let forward = (0..hidden + 2).flat_map(|state| (0..gates).map(move |gate| Some((gate, state))));
    let backward = (0..gates).flat_map(|gate| (0..hidden).map(move |state| Some((gate, state))));
    LstmLayout {
        gate_rows: (0..gates).map(|gate| (gate < 4 * hidden).then_some(gate)).collect(),
        recurrent: forward.chain(backward).collect(),
    }
}

/// One direction's packed weights for the forward and the backward pass.
fn weights<F>(recurrent: &[F], shape: LstmShape, direction: usize) -> (&[F], &[F]) {
    let (forward, backward) = ((shape.hidden + 2) * shape.gates(), shape.gates() * shape.hidden);
    recurrent[direction * (forward + backward)..][..forward + backward].split_at(forward)
}

/// Large tiles make efficient products, but a small batch must still give every thread some.
fn tile_size(sequences: usize) -> usize {
    (sequences / 16).clamp(6, 48)
}

/// Counts a direction's share of a row as one block, and gives the block of a sequence's step.
#[inline(always)]
fn block(sequence: Span, direction: usize, step: usize) -> usize {
    2 * (if direction == 0 { step } else { sequence.len as usize - 1 - step }) + direction
}

#[inline(always)]
fn running(sequences: &[Span], step: usize) -> usize {
    sequences.partition_point(|sequence| sequence.len as usize > step)
}

#[inline(always)]
fn quarters<F>(gates: &mut [F], hidden: usize) -> [&mut [F]; 4] {
    let (input, rest) = gates.split_at_mut(hidden);
    let (forget, rest) = rest.split_at_mut(hidden);
    let (candidate, rest) = rest.split_at_mut(hidden);
    [input, forget, candidate, &mut rest[..hidden]]
}

/// One sequence's rows of each matrix that the forward pass writes.
struct Rows<'a, F> {
    gates: &'a mut [F],
    output: &'a mut [F],
    /// Cells and states.
    history: Option<(&'a mut [F], &'a mut [F])>,
}

pub fn forward<F: Real>(op: Lstm<Cpu<F>>) {
    let (shape, sequences, precision) = (op.shape, op.sequences.items(), op.output.precision);
    let mut histories = op.history.into_iter().flat_map(|history| {
        let cells = split_rows(&mut history.cells, 2 * shape.cells(), sequences);
        cells.into_iter().zip(split_rows(&mut history.states.values, 2 * shape.state(), sequences))
    });
    let mut rows: Vec<_> = split_rows(&mut op.gates.values, 2 * shape.gates(), sequences)
        .into_iter()
        .zip(split_rows(&mut op.output.values, 2 * shape.hidden, sequences))
        .map(|(gates, output)| Rows { gates, output, history: histories.next() })
        .collect();
    let tile = tile_size(sequences.len());
    rows.par_chunks_mut(tile).zip(sequences.par_chunks(tile)).with_max_len(1).for_each(|(rows, sequences)| {
        for direction in 0..2 {
            let (weights, _) = weights(op.recurrent.slice(), shape, direction);
            vectorised!(forward_tile(shape, precision, weights, direction, sequences, rows));
        }
    });
}

#[inline(always)]
fn forward_tile<F: Real>(
    shape: LstmShape,
    precision: Precision,
    weights: &[F],
    direction: usize,
    sequences: &[Span],
    rows: &mut [Rows<F>],
) {
    let (hidden, width, state_width) = (shape.hidden, shape.gates(), shape.state());
    let zeros = |columns: usize| vec![F::zero(); sequences.len() * columns];
    let (mut states, mut gates, mut cells, mut squashed) =
        (zeros(state_width), zeros(width), zeros(hidden), zeros(hidden));
    for state in states.chunks_exact_mut(state_width) {
        state[hidden..hidden + 2].fill(F::one());
    }
    for step in 0..sequences[0].len as usize {
        let running = running(sequences, step);
        // The first step's hidden vector is zero, which leaves only the biases.
        let skipped = if step == 0 { hidden } else { 0 };
        let (left, right) = (Strided::rows(&states[skipped..], state_width), &weights[skipped * width..]);
        product(&mut gates[..running * width], width, left, Strided::rows(right, width), hidden + 2 - skipped, false);

        for index in 0..running {
            let gates = &mut gates[index * width..][..width];
            let from_input = &rows[index].gates[block(sequences[index], direction, step) * width..][..width];
            for (column, (gate, &input)) in gates.iter_mut().zip(from_input).enumerate() {
                *gate = tanh_or_sigmoid(*gate + input, (column as u32).wrapping_sub(2 * hidden as u32) < hidden as u32);
            }
            let [input, forget, candidate, _] = quarters(gates, hidden);
            for (unit, cell) in cells[index * hidden..][..hidden].iter_mut().enumerate() {
                *cell = forget[unit].mul_add(*cell, input[unit] * candidate[unit]);
            }
        }
        // One loop over the whole tile has one scalar remainder, where a loop for each row would have many.
        squashed[..running * hidden].copy_from_slice(&cells[..running * hidden]);
        tanh_in_place(&mut squashed[..running * hidden]);

        for (index, rows) in rows[..running].iter_mut().enumerate() {
            let block = block(sequences[index], direction, step);
            let (gates, state) = (&gates[index * width..][..width], &mut states[index * state_width..][..state_width]);
            if let Some((saved_cells, saved_states)) = &mut rows.history {
                saved_cells[block * shape.cells()..][..hidden].copy_from_slice(&cells[index * hidden..][..hidden]);
                saved_states[block * state_width..][..state_width].copy_from_slice(state);
                let saved_gates = &mut rows.gates[block * width..][..width];
                saved_gates.copy_from_slice(gates);
                round(precision, saved_gates);
            }
            let factors = gates[3 * hidden..].iter().zip(&squashed[index * hidden..]);
            for (value, (&output_gate, &squashed)) in state[..hidden].iter_mut().zip(factors) {
                *value = output_gate * squashed;
            }
            round(precision, state);
            rows.output[block * hidden..][..hidden].copy_from_slice(&state[..hidden]);
        }
    }
}

pub fn backward<F: Real>(op: LstmBackward<Cpu<F>>) {
    let (shape, sequences, precision) = (op.shape, op.sequences.items(), op.gates.precision);
    let mut rows = split_rows(&mut op.gates.values, 2 * shape.gates(), sequences);
    let tile = tile_size(sequences.len());
    rows.par_chunks_mut(tile).zip(sequences.par_chunks(tile)).with_max_len(1).for_each(|(rows, sequences)| {
        for direction in 0..2 {
            let (_, weights) = weights(op.recurrent.slice(), shape, direction);
            let saved = (&op.cells[..], &op.output_gradient.values[..]);
            vectorised!(backward_tile(shape, precision, weights, direction, sequences, saved, rows));
        }
    });
}

#[inline(always)]
fn backward_tile<F: Real>(
    shape: LstmShape,
    precision: Precision,
    weights: &[F],
    direction: usize,
    sequences: &[Span],
    (cells, output_gradient): (&[F], &[F]),
    rows: &mut [&mut [F]],
) {
    let (hidden, width) = (shape.hidden, shape.gates());
    let zeros = |columns: usize| vec![F::zero(); sequences.len() * columns];
    let (mut hidden_gradients, mut cell_gradients, mut squashed) = (zeros(hidden), zeros(hidden), zeros(hidden));
    let (mut gate_gradients, no_cell) = (zeros(width), vec![F::zero(); hidden]);
    let batch_block = |sequence: Span, step: usize| 2 * sequence.start as usize + block(sequence, direction, step);
    let cell = |sequence: Span, step: usize| &cells[batch_block(sequence, step) * shape.cells()..][..hidden];
    for step in (0..sequences[0].len as usize).rev() {
        let running = running(sequences, step);
        for (squashed, &sequence) in squashed.chunks_exact_mut(hidden).zip(&sequences[..running]) {
            squashed.copy_from_slice(cell(sequence, step));
        }
        tanh_in_place(&mut squashed[..running * hidden]);

        for (index, &sequence) in sequences[..running].iter().enumerate() {
            let own = index * hidden..(index + 1) * hidden;
            let hidden_gradient = &mut hidden_gradients[own.clone()];
            for (sum, &from_output) in
                hidden_gradient.iter_mut().zip(&output_gradient[batch_block(sequence, step) * hidden..])
            {
                *sum += from_output;
            }
            let gates = &mut rows[index][block(sequence, direction, step) * width..][..width];
            let previous_cell = if step == 0 { &no_cell } else { cell(sequence, step - 1) };
            let [input, forget, candidate, output] = quarters(gates, hidden);
            let (squashed, cell_gradient) = (&squashed[own.clone()], &mut cell_gradients[own]);
            through_output_gate(output, cell_gradient, squashed, hidden_gradient);
            through_cell(input, forget, candidate, cell_gradient, previous_cell);
            gates[4 * hidden..].fill(F::zero());
            round(precision, gates);
            gate_gradients[index * width..][..width].copy_from_slice(gates);
        }
        if step > 0 {
            let (left, right) = (Strided::rows(&gate_gradients, width), Strided::rows(weights, hidden));
            product(&mut hidden_gradients[..running * hidden], hidden, left, right, width, false);
        }
    }
}

/// Back through h = o·tanh(c). The gate becomes its gradient.
#[inline(always)]
fn through_output_gate<F: Real>(output: &mut [F], cell_gradient: &mut [F], squashed: &[F], hidden_gradient: &[F]) {
    let one = F::one();
    for (((o, cell_gradient), &squashed), &gradient) in
        output.iter_mut().zip(cell_gradient).zip(squashed).zip(hidden_gradient)
    {
        *cell_gradient += gradient * *o * (one - squashed * squashed);
        *o = gradient * squashed * *o * (one - *o);
    }
}

/// Back through c = f·previous + i·g. The gates become their gradients, and the cell's gradient the previous cell's.
#[inline(always)]
fn through_cell<F: Real>(input: &mut [F], forget: &mut [F], candidate: &mut [F], gradient: &mut [F], previous: &[F]) {
    let one = F::one();
    for ((((i, f), g), gradient), &previous) in input.iter_mut().zip(forget).zip(candidate).zip(gradient).zip(previous)
    {
        let dc = *gradient;
        (*i, *g) = (dc * *g * *i * (one - *i), dc * *i * (one - *g * *g));
        (*f, *gradient) = (dc * previous * *f * (one - *f), dc * *f);
    }
}

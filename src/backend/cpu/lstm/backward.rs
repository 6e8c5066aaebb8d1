//! The BiLSTM's backward pass. The gates' gradients never leave the cache: a few steps' worth are gathered, with the
//! joined rows that they came from, and folded into the weights' gradient.

use rayon::prelude::*;

use super::{
    MOST_SEQUENCES_PER_TILE, balanced, hidden_start, joined_width, matrix, position, quarters, running, tiles,
};
use crate::backend::Precision;
use crate::backend::Real;
use crate::backend::cpu::Cpu;
use crate::backend::cpu::math::{add_scaled, tanh_in_place, vectorised};
use crate::backend::cpu::matmul::{Strided, product};
use crate::backend::cpu::memory::{HostBuffer, round};
use crate::backend::cpu::threads::split_rows;
use crate::backend::ops::{LstmBackward, LstmShape, padded};
use crate::backend::records::Span;

const GATHERED_ROWS: usize = 2 * MOST_SEQUENCES_PER_TILE;

/// What the forward pass left, and the output's gradient.
#[derive(Clone, Copy)]
struct Saved<'a, F> {
    input: &'a [F],
    gates: &'a [F],
    cells: &'a [F],
    output: &'a [F],
    output_gradient: &'a [F],
}

/// Rows waiting to be folded into one direction's share of a partial sum.
struct Gathered<F> {
    gate_gradients: HostBuffer<F>,
    joined: HostBuffer<F>,
    rows: usize,
    /// Whether the sum has been started.
    folded: bool,
}

impl<F: Real> Gathered<F> {
    fn fold(&mut self, shape: LstmShape, sum: &mut [F]) {
        if self.rows > 0 {
            let (left, right) = (
                Strided::columns(&self.joined, joined_width(shape)),
                Strided::rows(&self.gate_gradients, shape.gates()),
            );
            product(sum, shape.gates(), left, right, self.rows, self.folded);
            (self.rows, self.folded) = (0, true);
        }
    }
}

/// One task's working room. Apart from what is gathered, it has a row for each sequence of a tile.
struct Task<'a, F> {
    shape: LstmShape,
    precision: Precision,
    saved: Saved<'a, F>,
    gathered: Gathered<F>,
    joined_gradients: HostBuffer<F>,
    cell_gradients: HostBuffer<F>,
    squashed: HostBuffer<F>,
    zeros: Vec<F>,
}

pub fn backward<F: Real>(op: LstmBackward<Cpu<F>>) {
    let (shape, sequences, precision, partials) =
        (op.shape, op.sequences.spans.items(), op.gates.precision, &mut op.partials[0]);
    let saved = Saved {
        input: &op.input.values,
        gates: &op.gates.values,
        cells: &op.history.cells,
        output: &op.output.values,
        output_gradient: &op.output_gradient.values,
    };
    let input_gradients = op
        .input_gradient
        .into_iter()
        .flat_map(|gradient| split_rows(&mut gradient.values, padded(shape.inputs), sequences));
    let runs = balanced(sequences, input_gradients.map(Some).chain(std::iter::repeat_with(|| None)), partials.parts);
    runs.into_par_iter().zip(partials.values.par_chunks_mut(partials.len)).with_max_len(1).for_each(
        |(mut run, part)| {
            let [gate_gradients, joined] =
                [shape.gates(), joined_width(shape)].map(|width| HostBuffer::scratch(GATHERED_ROWS * width));
            let room = |width| HostBuffer::scratch(run.len().min(MOST_SEQUENCES_PER_TILE) * width);
            let [joined_gradients, cell_gradients, squashed] =
                [joined_width(shape), shape.hidden, shape.hidden].map(room);
            let (gathered, zeros) =
                (Gathered { gate_gradients, joined, rows: 0, folded: false }, vec![F::zero(); shape.hidden]);
            let mut task =
                Task { shape, precision, saved, gathered, joined_gradients, cell_gradients, squashed, zeros };
            for (direction, sum) in part.chunks_exact_mut(part.len() / 2).enumerate() {
                let weights = matrix(op.weights.slice(), shape, true, direction);
                tiles(&mut run).for_each(|tile| vectorised!(task.run(weights, direction, tile, sum)));
                task.gathered.fold(shape, sum);
                if !std::mem::take(&mut task.gathered.folded) {
                    sum.fill(F::zero());
                }
            }
        },
    );
}

impl<F: Real> Task<'_, F> {
    /// Each sequence comes with its rows of the input's gradient, if that is wanted.
    #[inline(always)]
    fn run(&mut self, weights: &[F], direction: usize, tile: &mut [(Span, Option<&mut [F]>)], sum: &mut [F]) {
        let (shape, saved, hidden, width, joined_width) =
            (self.shape, self.saved, self.shape.hidden, self.shape.gates(), joined_width(self.shape));
        let (cell_gradients, squashed, joined_gradients) =
            (&mut *self.cell_gradients, &mut *self.squashed, &mut *self.joined_gradients);
        let row = |sequence: Span, step: usize| sequence.start as usize + position(sequence, direction, step);
        let block = |sequence: Span, step: usize| 2 * row(sequence, step) + direction;
        let cell = |sequence: Span, step: usize| &saved.cells[block(sequence, step) * shape.cells()..][..hidden];
        cell_gradients.fill(F::zero());
        // The product gives only the columns that are wanted: none of a frozen input's.
        let first_wanted = if tile[0].1.is_some() { 0 } else { hidden_start(shape) };
        let (mut product_rows, product_width) = (0, joined_width - first_wanted);

        for step in (0..tile[0].0.len as usize).rev() {
            let running = running(tile, step);
            if self.gathered.rows + running > GATHERED_ROWS {
                self.gathered.fold(shape, sum);
            }
            for (squashed, (sequence, _)) in squashed.chunks_exact_mut(hidden).zip(&tile[..running]) {
                squashed.copy_from_slice(cell(*sequence, step));
            }
            tanh_in_place(&mut squashed[..running * hidden]);

            let gate_gradients = &mut self.gathered.gate_gradients[self.gathered.rows * width..][..running * width];
            let joined = &mut self.gathered.joined[self.gathered.rows * joined_width..][..running * joined_width];
            self.gathered.rows += running;
            for (index, &(sequence, _)) in tile[..running].iter().enumerate() {
                let (previous_cell, previous_hidden) = match step.checked_sub(1) {
                    Some(previous) => {
                        (cell(sequence, previous), &saved.output[block(sequence, previous) * hidden..][..hidden])
                    }
                    None => (&self.zeros[..], &self.zeros[..]),
                };
                let joined = &mut joined[index * joined_width..];
                joined[..shape.inputs]
                    .copy_from_slice(&saved.input[row(sequence, step) * padded(shape.inputs)..][..shape.inputs]);
                joined[shape.inputs..hidden_start(shape)].fill(F::one());
                joined[hidden_start(shape)..][..hidden].copy_from_slice(previous_hidden);

                let from_next_step = match index < product_rows {
                    true => &joined_gradients[index * product_width + hidden_start(shape) - first_wanted..],
                    false => &self.zeros[..],
                };
                let gradients = &mut gate_gradients[index * width..][..width];
                let (input, rest) = gradients.split_at_mut(hidden);
                let (forget, rest) = rest.split_at_mut(hidden);
                let (candidate, output) = rest.split_at_mut(hidden);
                let gates = quarters(&saved.gates[block(sequence, step) * width..], hidden);
                let from_output = &saved.output_gradient[block(sequence, step) * hidden..];
                let cell_gradient = &mut cell_gradients[index * hidden..][..hidden];
                through_output_gate(
                    output,
                    cell_gradient,
                    gates[3],
                    &squashed[index * hidden..],
                    [from_output, from_next_step],
                );
                through_cell(input, forget, candidate, cell_gradient, gates, previous_cell);
                round(self.precision, gradients);
            }

            let (left, right) =
                (Strided::rows(gate_gradients, width), Strided::rows(&weights[first_wanted..], joined_width));
            product_rows = running;
            // Before the first step there is no hidden vector to pass a gradient to.
            let product_width = if step == 0 { shape.inputs.saturating_sub(first_wanted) } else { product_width };
            if product_width > 0 {
                product(&mut joined_gradients[..running * product_width], product_width, left, right, width, false);
            }
            for (index, (sequence, gradients)) in tile[..running].iter_mut().enumerate() {
                let Some(gradients) = gradients else { break };
                let gradient = &mut gradients[position(*sequence, direction, step) * padded(shape.inputs)..]
                    [..padded(shape.inputs)];
                let own = &joined_gradients[index * product_width..][..shape.inputs];
                if direction == 0 {
                    gradient[..shape.inputs].copy_from_slice(own);
                    gradient[shape.inputs..].fill(F::zero());
                } else {
                    add_scaled(gradient, F::one(), own);
                    round(self.precision, gradient);
                }
            }
        }
    }
}

/// Back through h = o·tanh(c), from the two gradients of h.
#[inline(always)]
fn through_output_gate<F: Real>(
    gate_gradient: &mut [F],
    cell_gradient: &mut [F],
    gate: &[F],
    squashed: &[F],
    from: [&[F]; 2],
) {
    let (one, units) = (F::one(), cell_gradient.len());
    let (gate_gradient, gate, squashed, first, second) =
        (&mut gate_gradient[..units], &gate[..units], &squashed[..units], &from[0][..units], &from[1][..units]);
    for unit in 0..units {
        let (gradient, o, squashed) = (first[unit] + second[unit], gate[unit], squashed[unit]);
        cell_gradient[unit] += gradient * o * (one - squashed * squashed);
        gate_gradient[unit] = gradient * squashed * o * (one - o);
    }
}

/// Back through c = f·previous + i·g. The cell's gradient becomes the previous cell's.
#[inline(always)]
fn through_cell<F: Real>(
    input: &mut [F],
    forget: &mut [F],
    candidate: &mut [F],
    gradient: &mut [F],
    gates: [&[F]; 4],
    previous: &[F],
) {
    let (one, units) = (F::one(), gradient.len());
    let (input, forget, candidate, previous) =
        (&mut input[..units], &mut forget[..units], &mut candidate[..units], &previous[..units]);
    let (i, f, g) = (&gates[0][..units], &gates[1][..units], &gates[2][..units]);
    for unit in 0..units {
        let (dc, i, f, g) = (gradient[unit], i[unit], f[unit], g[unit]);
        input[unit] = dc * g * i * (one - i);
        forget[unit] = dc * previous[unit] * f * (one - f);
        candidate[unit] = dc * i * (one - g * g);
        gradient[unit] = dc * f;
    }
}

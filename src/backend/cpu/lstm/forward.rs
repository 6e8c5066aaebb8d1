//! The BiLSTM's forward pass.

use rayon::prelude::*;

use super::{
    LEAST_ROWS_PER_TASK, MOST_PARTS, MOST_SEQUENCES_PER_TILE, balanced, hidden_start, joined_width, matrix, position,
    quarters, running, tiles,
};
use crate::backend::cpu::Cpu;
use crate::backend::cpu::math::{tanh_in_place, tanh_or_sigmoid, vectorised};
use crate::backend::cpu::matmul::{Strided, product};
use crate::backend::cpu::memory::{HostBuffer, round};
use crate::backend::cpu::threads::split_rows;
use crate::backend::ops::{Lstm, LstmShape, padded};
use crate::backend::records::Span;
use crate::backend::{Precision, Real};

/// One sequence's rows of each matrix that the pass writes.
struct Rows<'a, F> {
    output: &'a mut [F],
    /// The activated gates and the cells, in training.
    history: Option<(&'a mut [F], &'a mut [F])>,
}

/// One task's working room, with a row for each sequence of a tile.
struct Task<'a, F> {
    shape: LstmShape,
    precision: Precision,
    input: &'a [F],
    joined: HostBuffer<F>,
    gates: HostBuffer<F>,
    cells: HostBuffer<F>,
    squashed: HostBuffer<F>,
}

pub fn forward<F: Real>(op: Lstm<Cpu<F>>) {
    let (shape, sequences, precision) = (op.shape, op.sequences.spans.items(), op.output.precision);
    let gates = &mut op.gates.values;
    let histories = op.history.map(|history| {
        let cells = split_rows(&mut history.cells, 2 * shape.cells(), sequences);
        split_rows(gates, 2 * shape.gates(), sequences).into_iter().zip(cells)
    });
    let mut histories = histories.into_iter().flatten();
    let outputs = split_rows(&mut op.output.values, 2 * shape.hidden, sequences);
    let rows = outputs.into_iter().map(|output| Rows { output, history: histories.next() });
    let tasks = (op.sequences.rows.items().len() / LEAST_ROWS_PER_TASK).clamp(1, 2 * MOST_PARTS);
    balanced(sequences, rows, tasks).into_par_iter().with_max_len(1).for_each(|mut run| {
        let room = |width| HostBuffer::scratch(run.len().min(MOST_SEQUENCES_PER_TILE) * width);
        let [joined, gates, cells, squashed] =
            [joined_width(shape), shape.gates(), shape.hidden, shape.hidden].map(room);
        let mut task = Task { shape, precision, input: &op.input.values, joined, gates, cells, squashed };
        for direction in 0..2 {
            let weights = matrix(op.weights.slice(), shape, false, direction);
            tiles(&mut run).for_each(|tile| vectorised!(task.run(weights, direction, tile)));
        }
    });
}

impl<F: Real> Task<'_, F> {
    #[inline(always)]
    fn run(&mut self, weights: &[F], direction: usize, tile: &mut [(Span, Rows<F>)]) {
        let (shape, hidden, width, joined_width) =
            (self.shape, self.shape.hidden, self.shape.gates(), joined_width(self.shape));
        let (joined, gates, cells, squashed) =
            (&mut *self.joined, &mut *self.gates, &mut *self.cells, &mut *self.squashed);
        cells.fill(F::zero());
        for step in 0..tile[0].0.len as usize {
            let running = running(tile, step);
            for (joined, (sequence, _)) in joined.chunks_exact_mut(joined_width).zip(&tile[..running]) {
                let row = sequence.start as usize + position(*sequence, direction, step);
                joined[..shape.inputs].copy_from_slice(&self.input[row * padded(shape.inputs)..][..shape.inputs]);
                joined[shape.inputs..hidden_start(shape)].fill(F::one());
            }
            // The first step has no hidden vector yet.
            let depth = hidden_start(shape) + if step == 0 { 0 } else { hidden };
            // In bf16 the GPU rounds the input's share of the gates before it adds the rest.
            let rounded = if self.precision == Precision::Bf16 { shape.inputs } else { 0 };
            for columns in [0..rounded, rounded..depth].into_iter().filter(|columns| !columns.is_empty()) {
                let (left, right) = (&joined[columns.start..], &weights[columns.start * width..]);
                let (left, right, gates) =
                    (Strided::rows(left, joined_width), Strided::rows(right, width), &mut gates[..running * width]);
                product(gates, width, left, right, columns.len(), columns.start > 0);
                if columns.end == rounded {
                    round(self.precision, gates);
                }
            }

            for (gates, cells) in gates.chunks_exact_mut(width).zip(cells.chunks_exact_mut(hidden)).take(running) {
                for (gate, column) in gates.iter_mut().zip(0u32..) {
                    *gate = tanh_or_sigmoid(*gate, column.wrapping_sub(2 * hidden as u32) < hidden as u32);
                }
                let [input, forget, candidate, _] = quarters(gates, hidden);
                for (unit, cell) in cells.iter_mut().enumerate() {
                    *cell = forget[unit].mul_add(*cell, input[unit] * candidate[unit]);
                }
            }
            // One loop over the whole tile has one scalar remainder, where a loop for each row would have many.
            squashed[..running * hidden].copy_from_slice(&cells[..running * hidden]);
            tanh_in_place(&mut squashed[..running * hidden]);

            for (index, (sequence, rows)) in tile[..running].iter_mut().enumerate() {
                let (gates, block) =
                    (&gates[index * width..][..width], 2 * position(*sequence, direction, step) + direction);
                let state = &mut joined[index * joined_width + hidden_start(shape)..][..hidden];
                for ((value, &output), &squashed) in
                    state.iter_mut().zip(&gates[3 * hidden..]).zip(&squashed[index * hidden..])
                {
                    *value = output * squashed;
                }
                round(self.precision, state);
                rows.output[block * hidden..][..hidden].copy_from_slice(state);
                if let Some((saved_gates, saved_cells)) = &mut rows.history {
                    saved_cells[block * shape.cells()..][..hidden].copy_from_slice(&cells[index * hidden..][..hidden]);
                    let saved_gates = &mut saved_gates[block * width..][..width];
                    saved_gates.copy_from_slice(gates);
                    round(self.precision, saved_gates);
                }
            }
        }
    }
}

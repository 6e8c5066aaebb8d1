//! Embedding lookup with dropout.

use rayon::prelude::*;

use super::Cpu;
use super::dropout::DropoutMask;
use super::math::{add_scaled, vectorised};
use super::memory::round;
use super::threads::split_rows;
use crate::backend::Real;
use crate::backend::ops::{Embed, EmbedBackward, padded};
use crate::backend::records::Span;

const ROWS_PER_TASK: usize = 256;

pub fn forward<F: Real>(op: Embed<Cpu<F>>) {
    let (width, lookups, dropout) = (op.width, op.lookups, DropoutMask::new(op.dropout, op.step));
    let (words, table, precision) = (op.words.items(), op.table.slice(), op.output.precision);
    let outputs = op.output.values.par_chunks_mut(ROWS_PER_TASK * padded(width));
    outputs.zip(words.par_chunks(ROWS_PER_TASK * lookups)).enumerate().for_each(|(task, (rows, words))| {
        vectorised!(for (index, (row, words)) in
            rows.chunks_exact_mut(padded(width)).zip(words.chunks(lookups)).enumerate()
        {
            row.fill(F::zero());
            for &word in words {
                add_scaled(row, F::one(), &table[word as usize * width..][..width]);
            }
            dropout.apply(task * ROWS_PER_TASK + index, &mut row[..width]);
            round(precision, row);
        })
    });
}

pub fn backward<F: Real>(op: EmbedBackward<Cpu<F>>) {
    let (width, dropout) = (op.width, DropoutMask::new(op.dropout, op.step));
    let (words, positions) = (op.words.items(), op.positions.items());
    let table_rows: Vec<Span> = words.iter().map(|word| Span { start: word.id, len: 1 }).collect();
    let mut sums = split_rows(op.table_gradient.slice(), width, &table_rows);
    sums.par_chunks_mut(ROWS_PER_TASK / 4).zip(words.par_chunks(ROWS_PER_TASK / 4)).for_each(|(sums, words)| {
        vectorised!(for (sum, word) in sums.iter_mut().zip(words) {
            for &position in &positions[word.positions.elements(1)] {
                let first = dropout.start(position as usize, width);
                let gradient = &op.output_gradient.values[position as usize * padded(width)..][..width];
                for (column, (sum, &value)) in sum.iter_mut().zip(gradient).enumerate() {
                    *sum += value * dropout.factor(first, column);
                }
            }
        })
    });
}

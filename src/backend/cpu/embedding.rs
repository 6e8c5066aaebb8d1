//! Embedding lookup with dropout.

use rayon::prelude::*;

use super::Cpu;
use super::dropout::DropoutMask;
use super::math::vectorised;
use super::memory::round;
use super::threads::split_rows;
use crate::backend::Real;
use crate::backend::ops::{Embed, EmbedBackward, padded};
use crate::backend::records::Span;

const ROWS_PER_TASK: usize = 256;

pub fn forward<F: Real>(op: Embed<Cpu<F>>) {
    let (width, dropout) = (op.width, DropoutMask::new(op.dropout, op.step));
    let (words, table) = (op.words.items(), op.table.slice());
    let precision = op.output.precision;
    let tasks = op.output.values.par_chunks_mut(ROWS_PER_TASK * padded(width)).zip(words.par_chunks(ROWS_PER_TASK));
    tasks.enumerate().for_each(|(task, (rows, words))| {
        vectorised!(for (index, (row, &word)) in rows.chunks_exact_mut(padded(width)).zip(words).enumerate() {
            let first = dropout.start(task * ROWS_PER_TASK + index, width);
            let vector = &table[word as usize * width..][..width];
            for (column, (output, &value)) in row.iter_mut().zip(vector).enumerate() {
                *output = value * dropout.factor(first, column);
            }
            row[width..].fill(F::zero());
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
            sum.fill(F::zero());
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

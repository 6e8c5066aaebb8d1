//! Embedding lookup with dropout.

use rayon::prelude::*;

use super::Cpu;
use super::math::vectorised;
use super::memory::round;
use super::threads::split_rows;
use crate::backend::Real;
use crate::backend::ops::{Dropout, Embed, EmbedBackward, padded};
use crate::backend::records::Span;

const ROWS_PER_TASK: usize = 256;

/// The twin of `dropout_factor` in `kernels/dropout.cuh`.
#[inline(always)]
fn dropout_factor<F: Real>(dropout: Dropout, key: [u32; 2], index: u32) -> F {
    let mut hash = (index ^ key[0]).wrapping_mul(0x9e37_79b1);
    hash = ((hash ^ (hash >> 16)).wrapping_add(key[1])).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
    if hash < dropout.threshold { F::zero() } else { F::of(dropout.scale.into()) }
}

pub fn forward<F: Real>(op: Embed<Cpu<F>>) {
    let Embed { width, dropout, .. } = op;
    let (words, table, key) = (op.words.items(), op.table.slice(), op.step.items()[0].dropout_key);
    let precision = op.output.precision;
    let tasks = op.output.values.par_chunks_mut(ROWS_PER_TASK * padded(width)).zip(words.par_chunks(ROWS_PER_TASK));
    tasks.enumerate().for_each(|(task, (rows, words))| {
        vectorised!(for (index, (row, &word)) in rows.chunks_exact_mut(padded(width)).zip(words).enumerate() {
            let first = ((task * ROWS_PER_TASK + index) * width) as u32;
            let vector = &table[word as usize * width..][..width];
            for (column, (output, &value)) in row.iter_mut().zip(vector).enumerate() {
                *output = value * dropout_factor(dropout, key, first.wrapping_add(column as u32));
            }
            row[width..].fill(F::zero());
            round(precision, row);
        })
    });
}

pub fn backward<F: Real>(op: EmbedBackward<Cpu<F>>) {
    let EmbedBackward { width, dropout, .. } = op;
    let (words, positions, key) = (op.words.items(), op.positions.items(), op.step.items()[0].dropout_key);
    let table_rows: Vec<Span> = words.iter().map(|word| Span { start: word.id, len: 1 }).collect();
    let mut sums = split_rows(op.table_gradient.slice(), width, &table_rows);
    sums.par_chunks_mut(ROWS_PER_TASK / 4).zip(words.par_chunks(ROWS_PER_TASK / 4)).for_each(|(sums, words)| {
        vectorised!(for (sum, word) in sums.iter_mut().zip(words) {
            sum.fill(F::zero());
            for &position in &positions[word.positions.elements(1)] {
                let first = position.wrapping_mul(width as u32);
                let gradient = &op.output_gradient.values[position as usize * padded(width)..][..width];
                for (column, (sum, &value)) in sum.iter_mut().zip(gradient).enumerate() {
                    *sum += value * dropout_factor(dropout, key, first.wrapping_add(column as u32));
                }
            }
        })
    });
}

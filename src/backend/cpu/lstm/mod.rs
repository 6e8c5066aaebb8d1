//! The BiLSTM. A task takes a tile of similarly long sequences through all their steps, so that its data stays in its
//! own cache, and each step is one product of rows [input | 1 1 | hidden] with all of a direction's weights.
//! Sequences are sorted, so those still running are a tile's first. Gates are in PyTorch's order.

mod backward;
mod forward;

pub use backward::backward;
pub use forward::forward;

use crate::backend::ops::{LstmColumn, LstmPlace, LstmShape, LstmSums};
use crate::backend::records::Span;

const MOST_PARTS: usize = 16;
/// A task with fewer rows than this spends its time reading the weights.
const LEAST_ROWS_PER_TASK: usize = 192;
const MOST_SEQUENCES_PER_TILE: usize = 96;

/// Where the hidden vector starts in a joined row.
const fn hidden_start(shape: LstmShape) -> usize {
    shape.inputs + 2
}

/// The width of a joined row, which is a whole number of cache lines.
const fn joined_width(shape: LstmShape) -> usize {
    (hidden_start(shape) + shape.hidden).next_multiple_of(16)
}

fn place(shape: LstmShape, direction: usize, row: usize, column: usize) -> LstmPlace {
    let column = match column.checked_sub(shape.inputs) {
        None => LstmColumn::Input(column),
        Some(bias @ 0..2) => LstmColumn::Bias(bias),
        Some(beyond) => LstmColumn::Hidden(beyond - 2),
    };
    LstmPlace { direction, row, column }
}

/// Each direction's weights with a row for each joined column.
fn transposed(shape: LstmShape) -> impl Iterator<Item = LstmPlace> {
    let (joined, gates) = (joined_width(shape), shape.gates());
    (0..2 * joined).flat_map(move |row| (0..gates).map(move |gate| place(shape, row / joined, gate, row % joined)))
}

/// The weights twice, so that each pass reads whole rows.
pub fn weights(shape: LstmShape) -> Vec<LstmPlace> {
    let (joined, gates) = (joined_width(shape), shape.gates());
    let by_gate =
        (0..2 * gates).flat_map(|row| (0..joined).map(move |column| place(shape, row / gates, row % gates, column)));
    transposed(shape).chain(by_gate).collect()
}

/// One of the four matrices of [`weights`].
fn matrix<F>(weights: &[F], shape: LstmShape, backward: bool, direction: usize) -> &[F] {
    let len = joined_width(shape) * shape.gates();
    &weights[(2 * usize::from(backward) + direction) * len..][..len]
}

pub fn sums(shape: LstmShape, rows: usize) -> Vec<LstmSums> {
    vec![LstmSums { parts: (rows / LEAST_ROWS_PER_TASK).clamp(1, MOST_PARTS), places: transposed(shape).collect() }]
}

/// Cuts the sequences, each with its `rows`, into exactly `count` runs with about as many rows each.
fn balanced<T>(sequences: &[Span], rows: impl Iterator<Item = T>, count: usize) -> Vec<Vec<(Span, T)>> {
    let total: usize = sequences.iter().map(|sequence| sequence.len as usize).sum();
    let (mut runs, mut before) = (Vec::from_iter((0..count).map(|_| Vec::new())), 0);
    for (&sequence, rows) in sequences.iter().zip(rows).filter(|(sequence, _)| sequence.len > 0) {
        runs[before * count / total].push((sequence, rows));
        before += sequence.len as usize;
    }
    runs
}

/// Cuts a run into equal tiles.
fn tiles<T>(run: &mut [T]) -> impl Iterator<Item = &mut [T]> {
    let size = run.len().div_ceil(run.len().div_ceil(MOST_SEQUENCES_PER_TILE).max(1));
    run.chunks_mut(size.max(1))
}

/// The row of a sequence that a direction reads at a step.
#[inline(always)]
fn position(sequence: Span, direction: usize, step: usize) -> usize {
    if direction == 0 { step } else { sequence.len as usize - 1 - step }
}

#[inline(always)]
fn running<T>(tile: &[(Span, T)], step: usize) -> usize {
    tile.partition_point(|(sequence, _)| sequence.len as usize > step)
}

#[inline(always)]
fn quarters<F>(gates: &[F], hidden: usize) -> [&[F]; 4] {
    [&gates[..hidden], &gates[hidden..][..hidden], &gates[2 * hidden..][..hidden], &gates[3 * hidden..][..hidden]]
}

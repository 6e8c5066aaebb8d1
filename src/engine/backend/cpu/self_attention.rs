//! Multi-head self-attention, one head of one sequence at a time.
//!
//! Weights have a row for each key and a lane for each query, so that a softmax never adds across a vector's lanes.

use rayon::prelude::*;

use super::Cpu;
use super::arithmetic::{Arithmetic, Matrix, panel_len};
use super::dropout::DropoutMask;
use super::head_rows::Rows;
use super::kernel::{Microkernel, Operand, PANEL, PrefetchQueue};
use super::math::{dot, set_scaled, vectorised};
use super::memory::{round, with_scratch};
use super::threads::split_rows;
use crate::engine::backend::ops::{AttentionBackward, AttentionForward, AttentionInputs};
use crate::engine::backend::records::Span;
use crate::engine::backend::self_attention::{MAX_SEQUENCE_LEN, SHORT};
use crate::engine::backend::{Precision, Real};

/// A sequence's heads are separate tasks only as far as each task has this many weights.
const WEIGHTS_PER_TASK: usize = 4096;
/// The queries whose weights are in the cache at once. Backward, they are also the K of two GEMMs.
const FORWARD_QUERIES: usize = 3 * PANEL;
const BACKWARD_QUERIES: usize = 9 * PANEL;

/// eˣ for an x that is at most about zero. Adding one to eˣ − 1 would lose a small weight's digits.
#[inline(always)]
fn exp<F: Real>(x: F) -> F {
    let limit = F::of(80.0);
    ((if x < -limit { limit } else { -x }).bounded_exp_m1() + F::one()).recip()
}

/// The same within 4e-6 and without a division, for weights that become bf16.
#[inline(always)]
fn quick_exp<F: Real>(x: F) -> F {
    use std::f32::consts::LOG2_E;
    // Adding 1.5·2²³ rounds to an integer and leaves it in the low bits; the 127 biases it as an exponent.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    let x = x.widen() as f32;
    let x = if x < -80.0 { -80.0 } else { x };
    let rounded = x.mul_add(LOG2_E, ROUNDER);
    let fraction = x.mul_add(LOG2_E, ROUNDER - rounded);
    let mut series = 0.009_570_102f32;
    for coefficient in [0.055_917_86, 0.240_247_45, 0.693_121_8, 0.999_999_3] {
        series = series.mul_add(fraction, coefficient);
    }
    F::of((series * f32::from_bits(rounded.to_bits() << 23)).into())
}

/// Lends scratch memory in pieces of these lengths, each on a cache line.
#[inline(always)]
fn with_pieces<F: Real, const N: usize>(lens: [usize; N], work: impl FnOnce([&mut [F]; N])) {
    let lens = lens.map(|len| len.next_multiple_of(PANEL));
    with_scratch(lens.iter().sum(), |mut rest: &mut [F]| {
        work(lens.map(|len| rest.split_off_mut(..len).unwrap_or_default()))
    })
}

/// One vector of each row of a matrix.
#[inline(always)]
fn column<F>(matrix: &mut [F], stride: usize, index: usize) -> impl Iterator<Item = &mut [F; PANEL]> {
    matrix.as_chunks_mut().0[index..].iter_mut().step_by(stride / PANEL)
}

/// One head of one sequence.
struct Head<'a, F> {
    queries: Rows<'a, F>,
    keys: Rows<'a, F>,
    values: Rows<'a, F>,
    scale: F,
    arithmetic: Arithmetic,
    precision: Precision,
    mask: DropoutMask<F>,
    /// The first token's row, and this head's first column, among dropout's rows of `mask_width`.
    mask_corner: [usize; 2],
    mask_width: usize,
}

impl<'a, F: Real> Head<'a, F> {
    fn new(cpu: &Cpu<F>, inputs: &AttentionInputs<'a, Cpu<F>>, sequence: usize, head: usize) -> Self {
        let (tokens, hidden, width) = (inputs.batch.sequences.items()[sequence], inputs.hidden(), inputs.width());
        let projection = |column| rows(inputs, &inputs.projections.values[column..], width, tokens, head);
        let first_query = |values| rows(inputs, values, hidden, query_span(inputs, sequence), head);
        Self {
            queries: inputs.first_queries.map_or_else(|| projection(0), |queries| first_query(&queries.values)),
            keys: projection(width - 2 * hidden),
            values: projection(width - hidden),
            scale: F::of(inputs.scale()),
            arithmetic: cpu.arithmetic.floating(),
            precision: inputs.projections.precision,
            mask: DropoutMask::new(inputs.dropout(), inputs.batch.step),
            mask_corner: [tokens.start as usize, head * MAX_SEQUENCE_LEN],
            mask_width: inputs.heads * MAX_SEQUENCE_LEN,
        }
    }

    /// Dropout's factors for one key and the 16 queries from `first` on.
    #[inline(always)]
    fn factors(&self, first: usize, key: usize) -> [F; PANEL] {
        let (mut factors, [row, offset]) = ([F::one(); PANEL], self.mask_corner);
        if self.mask.drops() {
            let start = self.mask.start(row + first, self.mask_width).wrapping_add((offset + key) as u32);
            for (lane, factor) in (0u32..).zip(&mut factors) {
                *factor = self.mask.factor(start, lane.wrapping_mul(self.mask_width as u32) as usize);
            }
        }
        factors
    }

    /// Writes or adds to `rows` dense rows of `stride` columns.
    fn multiply(
        &self,
        [left, right]: [Operand<F>; 2],
        [rows, stride, k]: [usize; 3],
        add: bool,
        output: &mut [F],
        prefetches: &mut PrefetchQueue,
    ) {
        let (arithmetic, steps) = (self.arithmetic, self.arithmetic.words(k));
        Microkernel { arithmetic, left, right, rows: 0..rows, columns: 0..stride, steps, add }
            .write(output, stride, prefetches);
    }

    /// Turns 16 queries' scores into weights that are not yet divided by their totals. Gives those, and the maxima.
    #[inline(always)]
    fn exponentiate(
        &self,
        scores: &mut [F],
        [stride, index, first]: [usize; 3],
        exp: impl Fn(F) -> F,
    ) -> [[F; PANEL]; 2] {
        let (mut row_max, mut total) = ([F::neg_infinity(); PANEL], [F::zero(); PANEL]);
        for scores in column(scores, stride, index) {
            for (row_max, score) in row_max.iter_mut().zip(*scores) {
                *row_max = if score > *row_max { score } else { *row_max };
            }
        }
        for (key, scores) in column(scores, stride, index).enumerate() {
            let factors = self.factors(first, key);
            for lane in 0..PANEL {
                let weight = exp((scores[lane] - row_max[lane]) * self.scale);
                total[lane] += weight;
                scores[lane] = weight * factors[lane];
            }
            round(self.precision, scores);
        }
        [total, row_max]
    }

    fn forward(&self, prefetches: &mut PrefetchQueue, outputs: &mut [&mut [F]], logsumexp: &mut [F]) {
        let (&Self { arithmetic, keys, values, .. }, size) = (self, self.keys.width);
        let (width, weights_len) = (size.next_multiple_of(PANEL), keys.count * FORWARD_QUERIES);
        let (all, block) = (keys.packed_len(), FORWARD_QUERIES / PANEL * panel_len(size));
        with_pieces([all, all, block, weights_len, weights_len, FORWARD_QUERIES * width], |pieces| {
            let [packed_keys, packed_values, packed_queries, weights, words, sums] = pieces;
            let (left_keys, right_values) =
                (keys.left(arithmetic, packed_keys), values.summed(arithmetic, packed_values));
            prefetches.clear();
            [keys, values, self.queries].iter().for_each(|rows| rows.expect_next(prefetches));
            prefetches.spread_over(keys.count, self.queries.count.next_multiple_of(PANEL), 2 * arithmetic.words(size));
            let blocks = outputs.chunks_mut(FORWARD_QUERIES).zip(logsumexp.chunks_mut(FORWARD_QUERIES));
            for (first, (outputs, logsumexp)) in (0..).step_by(FORWARD_QUERIES).zip(blocks) {
                let (queries, stride) =
                    (self.queries.part(first, FORWARD_QUERIES), outputs.len().next_multiple_of(PANEL));
                let (weights, mut totals) =
                    (&mut weights[..keys.count * stride], [[F::zero(); PANEL]; FORWARD_QUERIES / PANEL]);
                let operands = [left_keys, queries.right(arithmetic, packed_queries)];
                self.multiply(operands, [keys.count, stride, size], false, weights, prefetches);
                vectorised!(for (index, logsumexp) in logsumexp.chunks_mut(PANEL).enumerate() {
                    let place = [stride, index, first + index * PANEL];
                    let [total, row_max] = match arithmetic.operands() {
                        Precision::F32 => self.exponentiate(
                            weights,
                            place,
                            #[inline(always)]
                            |x| exp(x),
                        ),
                        _ => self.exponentiate(
                            weights,
                            place,
                            #[inline(always)]
                            |x| quick_exp(x),
                        ),
                    };
                    for (lane, logsumexp) in logsumexp.iter_mut().enumerate() {
                        *logsumexp = row_max[lane] * self.scale + total[lane].ln();
                    }
                    totals[index] = total;
                });
                let left = arithmetic.left(Matrix::MnMajor(weights, stride), [stride, keys.count], words);
                self.multiply([left, right_values], [queries.count, width, keys.count], false, sums, prefetches);
                vectorised!(for ((output, sums), total) in
                    outputs.iter_mut().zip(sums.chunks(width)).zip(totals.as_flattened())
                {
                    set_scaled(output, total.recip(), sums);
                    round(self.precision, output);
                });
            }
        });
    }

    /// Turns 16 queries' scores into their dropped weights, and the weights' gradients into the scores'.
    #[inline(always)]
    fn differentiate(
        &self,
        [weights, gradients]: [&mut [F]; 2],
        [stride, index, first]: [usize; 3],
        [outputs, output_gradients]: [Rows<F>; 2],
        logsumexp: &[F],
    ) {
        let (mut lse, mut mean) = ([F::zero(); PANEL], [F::zero(); PANEL]);
        lse[..logsumexp.len()].copy_from_slice(logsumexp);
        for (key, (weights, gradients)) in
            column(weights, stride, index).zip(column(gradients, stride, index)).enumerate()
        {
            let (factors, mut weight, mut gradient) = (self.factors(first, key), *weights, *gradients);
            for lane in 0..PANEL {
                weight[lane] = exp(weight[lane] * self.scale - lse[lane]);
                gradient[lane] *= factors[lane];
                mean[lane] += weight[lane] * gradient[lane];
            }
            (*weights, *gradients) = (weight, gradient);
        }
        // The same means, as the GPU finds them for a long sequence: from the rounded outputs.
        if self.precision == Precision::Bf16 && self.keys.count > SHORT {
            for (query, mean) in (first..outputs.count).zip(&mut mean) {
                *mean = dot(outputs.row(query), output_gradients.row(query));
            }
        }
        for (key, (weights, gradients)) in
            column(weights, stride, index).zip(column(gradients, stride, index)).enumerate()
        {
            let (factors, before) = (self.factors(first, key), (*weights, *gradients));
            for lane in 0..PANEL {
                gradients[lane] = before.0[lane] * (before.1[lane] - mean[lane]) * self.scale;
            }
            for lane in 0..PANEL {
                weights[lane] = before.0[lane] * factors[lane];
            }
            round(self.precision, weights);
            round(self.precision, gradients);
        }
    }

    /// `results` has the rows of the gradients of the queries, then the keys, then the values.
    fn backward(
        &self,
        prefetches: &mut PrefetchQueue,
        outputs: [Rows<F>; 2],
        logsumexp: &[F],
        results: &mut [&mut [F]],
    ) {
        let (&Self { arithmetic, queries, keys, values, .. }, size) = (self, self.keys.width);
        let (width, all, weights_len) =
            (size.next_multiple_of(PANEL), keys.packed_len(), keys.count * BACKWARD_QUERIES);
        with_pieces([all, all, all, all, weights_len, weights_len, weights_len, results.len() * width], |pieces| {
            let [first_piece, second_piece, third_piece, packed, weights, gradients, words, sums] = pieces;
            let lefts = [keys.left(arithmetic, first_piece), values.left(arithmetic, second_piece)];
            let right_keys = keys.summed(arithmetic, third_piece);
            prefetches.clear();
            [keys, values, queries, outputs[1]].iter().for_each(|rows| rows.expect_next(prefetches));
            prefetches.spread_over(keys.count, queries.count.next_multiple_of(PANEL), 5 * arithmetic.words(size));
            let (of_queries, rest) = sums.split_at_mut(queries.count * width);
            let (of_keys, of_values) = rest.split_at_mut(keys.count * width);
            for (first, logsumexp) in (0..).step_by(BACKWARD_QUERIES).zip(logsumexp.chunks(BACKWARD_QUERIES)) {
                let (count, stride) = (logsumexp.len(), logsumexp.len().next_multiple_of(PANEL));
                let (weights, gradients) = (&mut weights[..keys.count * stride], &mut gradients[..keys.count * stride]);
                let block = [queries, outputs[1]].map(|rows| rows.part(first, count));
                for ((left, rows), dots) in lefts.into_iter().zip(block).zip([&mut *weights, &mut *gradients]) {
                    self.multiply(
                        [left, rows.right(arithmetic, packed)],
                        [keys.count, stride, size],
                        false,
                        dots,
                        prefetches,
                    );
                }
                vectorised!(for (index, logsumexp) in logsumexp.chunks(PANEL).enumerate() {
                    self.differentiate(
                        [weights, gradients],
                        [stride, index, first + index * PANEL],
                        outputs,
                        logsumexp,
                    );
                });
                let left = arithmetic.left(Matrix::MnMajor(gradients, stride), [stride, keys.count], words);
                self.multiply(
                    [left, right_keys],
                    [count, width, keys.count],
                    false,
                    &mut of_queries[first * width..],
                    prefetches,
                );
                for ((matrix, rows), sums) in
                    [&*gradients, &*weights].into_iter().zip(block).zip([&mut *of_keys, &mut *of_values])
                {
                    let left = arithmetic.left(Matrix::KMajor(matrix, stride), [keys.count, count], words);
                    self.multiply(
                        [left, rows.summed(arithmetic, packed)],
                        [keys.count, width, count],
                        first > 0,
                        sums,
                        prefetches,
                    );
                }
            }
            vectorised!(for (row, sums) in results.iter_mut().zip(sums.chunks(width)) {
                set_scaled(row, F::one(), sums);
                round(self.precision, row);
            });
        });
    }
}

/// A sequence's rows among the queries and the outputs.
fn query_span<F: Real>(inputs: &AttentionInputs<Cpu<F>>, sequence: usize) -> Span {
    match inputs.first_queries {
        Some(_) => Span { start: sequence as u32, len: 1 },
        None => inputs.batch.sequences.items()[sequence],
    }
}

fn query_spans<F: Real>(inputs: &AttentionInputs<Cpu<F>>) -> Vec<Span> {
    (0..inputs.batch.sequences.items().len()).map(|sequence| query_span(inputs, sequence)).collect()
}

fn rows<'a, F: Real>(
    inputs: &AttentionInputs<Cpu<F>>,
    matrix: &'a [F],
    stride: usize,
    span: Span,
    head: usize,
) -> Rows<'a, F> {
    let values = &matrix[span.start as usize * stride + head * inputs.head_size..];
    Rows { values, stride, count: span.len as usize, width: inputs.head_size }
}

/// Cuts matrices, each given with its width, into a list of rows for each head: those of the first `hidden` columns,
/// then of the next.
fn by_head<'a, F: Real, const N: usize>(
    inputs: &AttentionInputs<Cpu<F>>,
    matrices: [(&'a mut [F], usize); N],
) -> Vec<Vec<&'a mut [F]>> {
    let (hidden, mut heads) = (inputs.hidden(), (0..inputs.heads).map(|_| Vec::new()).collect::<Vec<Vec<_>>>());
    for (matrix, width) in matrices {
        let (before, count, blocks) = (heads[0].len(), matrix.len() / width, width / hidden);
        heads.iter_mut().for_each(|rows| rows.resize_with(before + blocks * count, Default::default));
        for (row, values) in matrix.chunks_exact_mut(width).enumerate() {
            for (block, values) in values.chunks_exact_mut(hidden).enumerate() {
                for (rows, values) in heads.iter_mut().zip(values.chunks_exact_mut(inputs.head_size)) {
                    rows[before + block * count + row] = values;
                }
            }
        }
    }
    heads
}

fn heads_per_task(tokens: Span) -> usize {
    WEIGHTS_PER_TASK.div_ceil((tokens.len as usize).pow(2))
}

pub fn forward<F: Real>(cpu: &Cpu<F>, AttentionForward { inputs, output, logsumexp }: AttentionForward<Cpu<F>>) {
    let (queries, hidden) = (query_spans(&inputs), inputs.hidden());
    let outputs = split_rows(&mut output.values, hidden, &queries);
    let sequences = outputs.into_par_iter().zip(split_rows(logsumexp, inputs.heads, &queries));
    sequences.zip(inputs.batch.sequences.items()).enumerate().for_each(|(sequence, ((output, logsumexp), &tokens))| {
        let logsumexp = logsumexp.par_chunks_mut(queries[sequence].len as usize);
        let heads = by_head(&inputs, [(output, hidden)]).into_par_iter().zip(logsumexp).enumerate();
        heads.with_min_len(heads_per_task(tokens)).for_each_init(
            PrefetchQueue::default,
            |prefetches, (head, (mut outputs, logsumexp))| {
                Head::new(cpu, &inputs, sequence, head).forward(prefetches, &mut outputs, logsumexp)
            },
        );
    });
}

pub fn backward<F: Real>(cpu: &Cpu<F>, AttentionBackward { inputs, gradients }: AttentionBackward<Cpu<F>>) {
    let (tokens, queries) = (inputs.batch.sequences.items(), query_spans(&inputs));
    let (hidden, width) = (inputs.hidden(), inputs.width());
    let of_first_queries = match gradients.first_query_gradients {
        Some(matrix) => split_rows(&mut matrix.values, hidden, &queries),
        None => tokens.iter().map(|_| Default::default()).collect(),
    };
    let of_projections = split_rows(&mut gradients.projection_gradients.values, width, tokens);
    of_first_queries.into_par_iter().zip(of_projections).enumerate().for_each(|(sequence, (first, projections))| {
        let span = queries[sequence];
        let logsumexp = gradients.logsumexp[span.elements(inputs.heads)].par_chunks(span.len as usize);
        let heads = by_head(&inputs, [(first, hidden), (projections, width)]).into_par_iter().zip(logsumexp);
        heads.enumerate().with_min_len(heads_per_task(tokens[sequence])).for_each_init(
            PrefetchQueue::default,
            |prefetches, (head, (mut results, logsumexp))| {
                let outputs = [gradients.output, gradients.output_gradient];
                let outputs = outputs.map(|matrix| rows(&inputs, &matrix.values, hidden, span, head));
                Head::new(cpu, &inputs, sequence, head).backward(prefetches, outputs, logsumexp, &mut results)
            },
        );
    });
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_quick_exponential_is_as_near_as_it_says() {
        for x in (-8000..=10).map(|step| step as f32 / 100.0) {
            assert!((f64::from(super::quick_exp(x)) / f64::from(x).exp() - 1.0).abs() < 4e-6, "at {x}");
        }
    }
}

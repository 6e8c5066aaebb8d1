//! Adam, AdamW and LAMB, each in as few passes over memory as it can be.

use rayon::prelude::*;

use super::Cpu;
use super::math::{dot, vectorised};
use super::memory::round;
use super::threads::split_rows;
use crate::engine::backend::ops::{Optimize, OptimizerKind};
use crate::engine::backend::records::{Chunk, Span};
use crate::engine::backend::{Precision, Real};

/// Most of an embedding's gradient is zero already, and skipping such runs saves writing them back to memory.
const CLEARED_TOGETHER: usize = 128;

/// One chunk of each array.
struct Slices<'a, F> {
    chunk: Chunk,
    step_size: F,
    decay: F,
    parameters: &'a mut [F],
    bf16_copy: Option<&'a mut [F]>,
    gradients: &'a mut [F],
    exp_avg: &'a mut [F],
    exp_avg_sq: &'a mut [F],
}

impl<F: Real> Slices<'_, F> {
    /// Takes `change(parameter, mean, variance)` from each parameter.
    #[inline(always)]
    fn update(&mut self, change: impl Fn(F, F, F) -> F) {
        for ((parameter, &mean), &variance) in self.parameters.iter_mut().zip(&*self.exp_avg).zip(&*self.exp_avg_sq) {
            *parameter -= change(*parameter, mean, variance);
        }
        if let Some(bf16_copy) = &mut self.bf16_copy {
            bf16_copy.copy_from_slice(self.parameters);
            round(Precision::Bf16, bf16_copy);
        }
    }

    #[inline(always)]
    fn update_moments(&mut self, scale: F, penalty: F, [mean_rate, variance_rate]: [F; 2]) {
        let moments = self.exp_avg.iter_mut().zip(&mut *self.exp_avg_sq);
        for ((&parameter, &gradient), (mean, variance)) in self.parameters.iter().zip(&*self.gradients).zip(moments) {
            let gradient = penalty.mul_add(parameter, scale * gradient);
            *mean = mean_rate.mul_add(gradient - *mean, *mean);
            *variance = variance_rate.mul_add(gradient * gradient - *variance, *variance);
        }
        for run in self.gradients.chunks_mut(CLEARED_TOGETHER).filter(|_| self.chunk.cleared != 0) {
            if run.iter().fold(false, |any, gradient| any | !gradient.is_zero()) {
                run.fill(F::zero());
            }
        }
    }
}

pub fn step<F: Real>(op: Optimize<Cpu<F>>) {
    let (step, kind, epsilon) = (op.step.items()[0], op.kind, F::of(op.epsilon));
    let [learning_rate, correction] = [step.learning_rate, step.second_correction].map(|x| F::of(x.into()));
    let direction = move |mean: F, variance: F| mean / variance.sqrt().mul_add(correction, epsilon);

    let chunks: &[Chunk] = bytemuck::cast_slice(op.chunks);
    let spans = |first: usize| {
        Vec::from_iter(chunks.iter().map(|chunk| Span { start: chunk.start - first as u32, len: chunk.len }))
    };
    let (whole, moments) = (spans(0), spans(op.first));
    let mut bf16_copy = op.bf16_copy.into_iter().flat_map(|bf16_copy| split_rows(&mut bf16_copy.values, 1, &whole));
    let moments = split_rows(op.exp_avg, 1, &moments).into_iter().zip(split_rows(op.exp_avg_sq, 1, &moments));
    let all = split_rows(op.parameters, 1, &whole)
        .into_iter()
        .zip(split_rows(op.gradients, 1, &whole))
        .zip(moments)
        .zip(chunks);
    let mut all: Vec<_> = all
        .map(|(((parameters, gradients), (exp_avg, exp_avg_sq)), &chunk)| {
            let decay = F::of(op.decay * f64::from(chunk.decayed));
            let step_size = F::of((step.step_size * chunk.rate_multiplier).into());
            Slices { chunk, step_size, decay, parameters, bf16_copy: bf16_copy.next(), gradients, exp_avg, exp_avg_sq }
        })
        .collect();

    let scale = F::of(op.clip.map_or(1.0, |clip| {
        let squares: Vec<f64> =
            all.par_iter().map(|slices| vectorised!(dot(slices.gradients, slices.gradients)).widen()).collect();
        clip / squares.iter().sum::<f64>().sqrt().max(clip)
    }));
    let rates = op.betas.map(|beta| F::of(1.0 - beta));
    let squares: Vec<[f64; 2]> = all
        .par_iter_mut()
        .map_init(Vec::new, |updates, slices| {
            vectorised!({
                let (step_size, decay, zero) = (slices.step_size, slices.decay, F::zero());
                slices.update_moments(scale, if kind == OptimizerKind::Adam { decay } else { zero }, rates);
                if kind != OptimizerKind::Lamb {
                    let shrink = if kind == OptimizerKind::Adamw { learning_rate * decay } else { zero };
                    slices
                        .update(|parameter, mean, variance| step_size * direction(mean, variance) + shrink * parameter);
                    return [0.0; 2];
                }
                updates.clear();
                updates.extend_from_slice(slices.parameters);
                for ((update, &mean), &variance) in updates.iter_mut().zip(&*slices.exp_avg).zip(&*slices.exp_avg_sq) {
                    *update = decay.mul_add(*update, direction(mean, variance));
                }
                [dot(slices.parameters, slices.parameters).widen(), dot(updates, updates).widen()]
            })
        })
        .collect();

    if kind == OptimizerKind::Lamb {
        all.par_iter_mut().for_each(|slices| {
            let norm = |which: usize| {
                squares[slices.chunk.siblings.elements(1)].iter().map(|pair| pair[which]).sum::<f64>().sqrt()
            };
            let (length, update_length, decay) = (norm(0), norm(1), slices.decay);
            let trusted = slices.chunk.decayed != 0 && length > 0.0 && update_length > 0.0;
            let rate = slices.step_size * F::of(if trusted { length / update_length } else { 1.0 });
            vectorised!(
                slices.update(|parameter, mean, variance| rate * decay.mul_add(parameter, direction(mean, variance)))
            );
        });
    }
}

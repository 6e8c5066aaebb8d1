//! Adam, in one pass over memory.

use rayon::prelude::*;

use super::Cpu;
use super::math::vectorised;
use crate::backend::Real;
use crate::backend::ops::Adam;

const ELEMENTS_PER_TASK: usize = 1 << 14;
/// Most of an embedding's gradient is zero already, and skipping such runs saves writing them back to memory.
const CLEARED_TOGETHER: usize = 128;

pub fn step<F: Real>(op: Adam<Cpu<F>>) {
    let step = op.step.items()[0];
    let (step_size, correction) = (F::of(step.step_size.into()), F::of(step.second_correction.into()));
    let [mean_rate, variance_rate] = op.betas.map(|beta| F::of(1.0 - beta));
    let (epsilon, decay) = (F::of(op.epsilon), F::of(op.decay));
    let buffers = [op.parameters.slice(), op.gradients.slice(), &mut op.means[..], &mut op.variances[..]];
    let [parameters, gradients, means, variances] = buffers.map(|all| all[..op.len].par_chunks_mut(ELEMENTS_PER_TASK));
    (parameters, gradients, means, variances).into_par_iter().for_each(|(parameters, gradients, means, variances)| {
        vectorised!({
            let moments = means.iter_mut().zip(variances);
            for ((parameter, &gradient), (mean, variance)) in parameters.iter_mut().zip(&*gradients).zip(moments) {
                let gradient = decay.mul_add(*parameter, gradient);
                *mean = mean_rate.mul_add(gradient - *mean, *mean);
                *variance = variance_rate.mul_add(gradient * gradient - *variance, *variance);
                *parameter -= step_size * *mean / variance.sqrt().mul_add(correction, epsilon);
            }
            for run in gradients.chunks_mut(CLEARED_TOGETHER) {
                if run.iter().fold(false, |any, gradient| any | !gradient.is_zero()) {
                    run.fill(F::zero());
                }
            }
        })
    });
}

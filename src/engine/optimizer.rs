//! Adam and AdamW as PyTorch computes them, and LAMB as google-research/albert does.

use serde::{Deserialize, Serialize};

use super::backend::ops::{NORM_PARTIALS, Optimize, OptimizerKind};
use super::backend::records::{Chunk, Span, Step};
use super::backend::{Backend, List};
use super::nn::{Layout, Parameters};
use crate::{Error, Result};

const BETAS: [f64; 2] = [0.9, 0.999];

/// What the learning rate does after its warm-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum RateSchedule {
    /// It stays at its peak
    Constant,
    /// It falls in a straight line, to reach 0 after the last step
    Linear,
}

/// An optimizer and its learning rate's schedule. AdamW and LAMB leave biases and LayerNorms undecayed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OptimizerSettings {
    /// How the parameters are updated.
    pub kind: OptimizerKind,
    /// The rate at its peak.
    pub learning_rate: f64,
    /// How many times that rate the layers after an [`Encoder`](super::nn::Encoder) learn at. Their decay is not multiplied.
    #[serde(default = "same_rate")]
    pub head_rate_multiplier: f64,
    /// The decoupled decay or, for Adam, the γ of γ‖θ‖² in the loss.
    pub weight_decay: f64,
    /// The share of the steps over which the rate rises to `learning_rate`.
    pub warmup: f64,
    /// What the rate does after that.
    pub schedule: RateSchedule,
    /// The largest norm of the gradients, or 0 for no clipping.
    pub clip: f64,
}

const fn same_rate() -> f64 {
    1.0
}

impl OptimizerSettings {
    /// The settings that each optimizer is usually used with.
    pub const fn default_for(kind: OptimizerKind) -> Self {
        let (learning_rate, weight_decay, warmup, schedule, clip) = match kind {
            OptimizerKind::Adam => (1e-3, 1e-5, 0.0, RateSchedule::Constant, 0.0),
            OptimizerKind::Adamw => (2e-5, 0.01, 0.1, RateSchedule::Linear, 1.0),
            OptimizerKind::Lamb => (1e-4, 0.01, 0.1, RateSchedule::Linear, 1.0),
        };
        Self { kind, learning_rate, head_rate_multiplier: same_rate(), weight_decay, warmup, schedule, clip }
    }

    /// The learning rate and the bias corrections of step `number` of `steps`, counting from 1.
    pub(super) fn step(&self, number: u64, steps: u64) -> Step {
        // In binary, a tenth of 30 steps is a little over 3.
        let warm_up = (self.warmup * steps as f64 * (1.0 - 1e-12)).ceil() as u64;
        let share = match self.schedule {
            _ if number <= warm_up => number as f64 / warm_up as f64,
            RateSchedule::Constant => 1.0,
            RateSchedule::Linear => {
                steps.saturating_add(1).saturating_sub(number) as f64 / ((steps - warm_up) as f64 + 1.0)
            }
        };
        let [first, second] =
            BETAS.map(|beta| if self.kind == OptimizerKind::Lamb { 1.0 } else { 1.0 - beta.powf(number as f64) });
        let rate = self.learning_rate * share;
        Step {
            learning_rate: rate as f32,
            step_size: (rate / first) as f32,
            second_correction: second.sqrt().recip() as f32,
            ..Step::default()
        }
    }
}

pub(super) struct Optimizer<B: Backend> {
    pub settings: OptimizerSettings,
    chunks: B::Indices,
    chunk_count: usize,
    replaced_len: usize,
    first: usize,
    pub exp_avg: B::Fp32Buffer,
    pub exp_avg_sq: B::Fp32Buffer,
    norms: B::Fp32Buffer,
}

impl<B: Backend> Optimizer<B> {
    pub fn new(backend: &B, settings: OptimizerSettings, layout: &Layout) -> Result<Self> {
        let OptimizerSettings { learning_rate, head_rate_multiplier, weight_decay, warmup, clip, .. } = settings;
        let numbers = [learning_rate, head_rate_multiplier, weight_decay, warmup, clip];
        if warmup > 1.0 || numbers.iter().any(|x| !x.is_finite() || *x < 0.0) {
            let cause = "must be finite and not negative, with a warm-up of at most 1";
            return Err(Error::Settings(format!("{settings:?} {cause}")));
        }
        let mut chunks = Vec::new();
        for tensor in layout.trainable_tensors() {
            let len = tensor.range().len().next_multiple_of(4);
            let siblings = Span { start: chunks.len() as u32, len: len.div_ceil(Chunk::MAX_LEN) as u32 };
            let (decayed, cleared) =
                ((settings.kind == OptimizerKind::Adam || tensor.shape.len() > 1).into(), (!tensor.replaced).into());
            let chunk = |offset| Chunk {
                start: tensor.index(offset),
                len: Chunk::MAX_LEN.min(len - offset) as u32,
                siblings,
                decayed,
                cleared,
                rate_multiplier: if layout.is_in_head(tensor) { head_rate_multiplier as f32 } else { 1.0 },
            };
            chunks.extend((0..len).step_by(Chunk::MAX_LEN).map(chunk));
        }
        let trainable = layout.trainable();
        Ok(Self {
            settings,
            chunks: backend.table(bytemuck::cast_slice(&chunks))?,
            chunk_count: chunks.len(),
            replaced_len: layout.replaced_len(),
            first: trainable.start,
            exp_avg: backend.zeros(trainable.len())?,
            exp_avg_sq: backend.zeros(trainable.len())?,
            norms: backend.fp32_buffer(NORM_PARTIALS + 2 * chunks.len())?,
        })
    }

    /// Updates the parameters and their copies, and zeroes the gradients that the next batch adds to.
    pub fn apply(
        &mut self,
        backend: &B,
        step: List<B, Step>,
        parameters: &mut Parameters<B>,
        gradients: &mut B::Fp32Buffer,
    ) -> Result<()> {
        let OptimizerSettings { kind, weight_decay, clip, .. } = self.settings;
        backend.optimize(Optimize {
            step,
            kind,
            betas: BETAS,
            epsilon: if kind == OptimizerKind::Lamb { 1e-6 } else { 1e-8 },
            decay: if kind == OptimizerKind::Adam { 2.0 * weight_decay } else { weight_decay },
            clip: (clip > 0.0).then_some(clip),
            chunks: &self.chunks,
            chunk_count: self.chunk_count,
            replaced_len: self.replaced_len,
            parameters: &mut parameters.values,
            bf16_copy: parameters.bf16_copy.as_mut(),
            gradients,
            first: self.first,
            exp_avg: &mut self.exp_avg,
            exp_avg_sq: &mut self.exp_avg_sq,
            norms: &mut self.norms,
        })?;
        parameters.repack(backend)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_follows_the_warmup_and_the_schedule_under_any_rule() {
        let rates = |warmup, schedule, steps| {
            let usual = OptimizerSettings::default_for(OptimizerKind::Adam);
            let settings = OptimizerSettings { learning_rate: 12.0, warmup, schedule, ..usual };
            Vec::from_iter((1..=steps).map(|number| settings.step(number, steps).learning_rate))
        };
        assert_eq!(rates(0.0, RateSchedule::Constant, 3), [12.0; 3]);
        assert_eq!(rates(0.5, RateSchedule::Constant, 4), [6.0, 12.0, 12.0, 12.0]);
        assert_eq!(rates(0.4, RateSchedule::Linear, 5), [6.0, 12.0, 9.0, 6.0, 3.0]);
        assert_eq!(rates(0.1, RateSchedule::Linear, 30)[..3], [4.0, 8.0, 12.0]);
    }
}

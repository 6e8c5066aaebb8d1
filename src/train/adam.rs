//! Adam, as `torch.optim.Adam` computes it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::backend::ops::{self, At};
use crate::backend::records::Step;
use crate::backend::{Backend, List};

const BETAS: [f64; 2] = [0.9, 0.999];
const EPSILON: f64 = 1e-8;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
pub struct AdamSettings {
    /// Adam's learning rate
    #[cfg_attr(feature = "cli", arg(long, value_name = "X", default_value_t = Self::PAPER.learning_rate))]
    pub learning_rate: f64,
    /// Weight of the parameters' squared norm in the loss, the paper's gamma
    #[cfg_attr(feature = "cli", arg(long, value_name = "X", default_value_t = Self::PAPER.l2))]
    pub l2: f64,
}

impl AdamSettings {
    pub const PAPER: Self = Self { learning_rate: 1e-3, l2: 1e-5 };
}

pub struct Adam<B: Backend> {
    settings: AdamSettings,
    trainable: Range<usize>,
    means: B::Values,
    variances: B::Values,
}

impl<B: Backend> Adam<B> {
    pub fn new(backend: &B, settings: AdamSettings, trainable: Range<usize>) -> Result<Self> {
        Ok(Self {
            settings,
            means: backend.zeros(trainable.len())?,
            variances: backend.zeros(trainable.len())?,
            trainable,
        })
    }

    /// The optimizer's share of a step's numbers. Steps count from 1.
    pub fn step(&self, number: u64) -> Step {
        let [first, second] = BETAS.map(|beta| 1.0 - beta.powf(number as f64));
        let (step_size, second_correction) =
            ((self.settings.learning_rate / first) as f32, second.sqrt().recip() as f32);
        Step { step_size, second_correction, ..Step::default() }
    }

    /// Updates the parameters and zeroes the gradients.
    pub fn apply(
        &mut self,
        backend: &B,
        step: List<B, Step>,
        parameters: &mut B::Values,
        gradients: &mut B::Values,
    ) -> Result<()> {
        let [parameters, gradients] = [parameters, gradients].map(|buffer| At { buffer, start: self.trainable.start });
        backend.adam(ops::Adam {
            step,
            len: self.trainable.len(),
            betas: BETAS,
            epsilon: EPSILON,
            decay: 2.0 * self.settings.l2,
            parameters,
            gradients,
            means: &mut self.means,
            variances: &mut self.variances,
        })
    }
}

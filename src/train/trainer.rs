//! One training step after another.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::optimizer::{Optimizer, OptimizerSettings};
use crate::backend::Backend;
use crate::backend::records::Step;
use crate::models::conditional::Objective;
use crate::models::{Backprop, Batch, Capacity, Model};
use crate::{Error, Result};

/// A model with its optimizer. A step is one upload and one replay for each part of its batch, and neither allocates
/// nor waits.
pub struct Trainer<B: Backend> {
    backprop: Backprop<B>,
    model: Model<B>,
    optimizer: Optimizer<B>,
    dropout_keys: ChaCha8Rng,
    taken: u64,
    steps: u64,
}

impl<B: Backend> Trainer<B> {
    /// `capacity` must hold the largest part of any batch. The learning rate's schedule spans `steps`.
    pub fn new(
        backend: &B,
        model: Model<B>,
        objective: Objective,
        optimizer: OptimizerSettings,
        capacity: Capacity,
        steps: usize,
        seed: u64,
    ) -> Result<Self> {
        let mut dropout_keys = ChaCha8Rng::seed_from_u64(seed);
        // Clear of the streams that the data and the initial weights draw from the same seed.
        dropout_keys.set_stream(u64::MAX);
        Ok(Self {
            backprop: Backprop::new(backend, &model, objective, capacity)?,
            optimizer: Optimizer::new(backend, optimizer, model.layout())?,
            model,
            dropout_keys,
            taken: 0,
            steps: steps as u64,
        })
    }

    pub fn model(&self) -> &Model<B> {
        &self.model
    }

    pub fn into_model(self) -> Model<B> {
        self.model
    }

    pub fn step(&mut self, backend: &B, batch: &Batch) -> Result<()> {
        self.taken += 1;
        let step =
            Step { dropout_key: self.dropout_keys.random(), ..self.optimizer.settings.step(self.taken, self.steps) };
        self.backprop.run(backend, &mut self.model.parameters, batch, step, |step, parameters, gradients| {
            self.optimizer.apply(backend, step, parameters, gradients)
        })
    }

    /// The sum of the losses, without any penalty on the parameters, of the steps since it was last cleared. It waits
    /// for the device.
    pub fn loss(&self) -> Result<f64> {
        let loss = self.backprop.loss()?;
        if !loss.is_finite() {
            let step = self.taken;
            return Err(Error::Numerical(format!(
                "the loss became {loss} by step {step}: try a lower `--learning-rate`"
            )));
        }
        Ok(loss)
    }

    pub fn clear_loss(&mut self) -> Result<()> {
        self.backprop.clear_loss()
    }
}

//! One training step after another.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::adam::{Adam, AdamSettings};
use crate::backend::Backend;
use crate::backend::records::Step;
use crate::models::conditional::{Backprop, Batch, Capacity, Model, Objective};
use crate::{Error, Result};

/// A model with its optimizer. A step is one upload and one replay, and neither allocates nor waits.
pub struct Trainer<B: Backend> {
    recording: Option<B::Recording>,
    model: Model<B>,
    backprop: Backprop<B>,
    adam: Adam<B>,
    dropout_keys: ChaCha8Rng,
    steps: u64,
}

impl<B: Backend> Trainer<B> {
    /// `capacity` must hold the largest batch.
    pub fn new(
        backend: &B,
        model: Model<B>,
        objective: Objective,
        adam: AdamSettings,
        capacity: Capacity,
        seed: u64,
    ) -> Result<Self> {
        let mut dropout_keys = ChaCha8Rng::seed_from_u64(seed);
        // Clear of the streams that the data and the initial weights draw from the same seed.
        dropout_keys.set_stream(u64::MAX - 1);
        Ok(Self {
            recording: None,
            backprop: Backprop::new(backend, &model, objective, capacity)?,
            adam: Adam::new(backend, adam, model.layout().trainable())?,
            model,
            dropout_keys,
            steps: 0,
        })
    }

    pub fn model(&self) -> &Model<B> {
        &self.model
    }

    pub fn into_model(self) -> Model<B> {
        self.model
    }

    pub fn step(&mut self, backend: &B, batch: &Batch) -> Result<()> {
        self.steps += 1;
        self.backprop.upload(batch, Step { dropout_key: self.dropout_keys.random(), ..self.adam.step(self.steps) })?;
        backend.replay(&mut self.recording, || {
            self.backprop.run(backend, &self.model)?;
            let (step, gradients) = self.backprop.step_and_gradients();
            self.model.update(backend, |parameters| self.adam.apply(backend, step, parameters, gradients))
        })
    }

    /// The sum of the losses, without γ‖θ‖², of the steps since it was last cleared. It waits for the device.
    pub fn loss(&self) -> Result<f64> {
        let loss = self.backprop.loss()?;
        if !loss.is_finite() {
            let steps = self.steps;
            return Err(Error::Numerical(format!(
                "the loss became {loss} by step {steps}: try a lower `--learning-rate`"
            )));
        }
        Ok(loss)
    }

    pub fn clear_loss(&mut self) -> Result<()> {
        self.backprop.clear_loss()
    }
}

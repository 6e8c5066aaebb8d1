//! The loss and the gradients of a batch.

use super::model::Workspace;
use super::word_encoder::WordEncoderGradients;
use super::{Batch, Capacity, Model, Objective};
use crate::Result;
use crate::backend::records::Step;
use crate::backend::{Backend, Buffer, List, Real};
use crate::nn::{HeadGradients, HeadLabels};

/// All the buffers of training on batches up to one size.
pub struct Backprop<B: Backend> {
    objective: Objective,
    forward: Workspace<B>,
    encoder: WordEncoderGradients<B>,
    head: HeadGradients<B>,
    /// Laid out as the parameters are. They must be zero before each batch, as an optimizer leaves them.
    gradients: B::Values,
}

impl<B: Backend> Backprop<B> {
    pub fn new(backend: &B, model: &Model<B>, objective: Objective, capacity: Capacity) -> Result<Self> {
        Ok(Self {
            objective,
            forward: Workspace::new(backend, model, capacity, true)?,
            encoder: model.encoder.gradients(backend, capacity)?,
            head: model.head.gradients(backend, capacity.clauses)?,
            gradients: backend.zeros(model.layout().size())?,
        })
    }

    /// Uploads a training batch, with `step` and the weights that make each loss a mean over the batch.
    pub fn upload(&mut self, batch: &Batch, step: Step) -> Result<()> {
        let with_conditions = batch.samples.iter().filter(|sample| sample.has_conditions != 0).count();
        let label_weight = (self.objective.label_weight / batch.samples.len() as f64) as f32;
        let mask_weight = (self.objective.mask_weight / Objective::MASK_DIVISOR / with_conditions.max(1) as f64) as f32;
        self.forward.batch.upload(batch, Step { label_weight, mask_weight, ..step })
    }

    /// Issues the forward and backward passes over the uploaded batch.
    pub fn run(&mut self, backend: &B, model: &Model<B>) -> Result<()> {
        let Workspace { batch, encoder, head } = &mut self.forward;
        model.encoder.forward(backend, &model.parameters, batch, encoder, Some(&mut self.encoder))?;
        let labels = HeadLabels {
            step: batch.step(),
            conditions: batch.clause_sequences().rows,
            without_context_loss: self.objective.without_context_loss,
            with_context_loss: self.objective.with_context_loss,
            gradients: &mut self.head,
            clause_gradients: &mut self.encoder.pooled.output,
        };
        model.run_head(backend, batch, encoder, head, Some(labels))?;
        model.encoder.backward(backend, &model.parameters, batch, encoder, &mut self.encoder, &mut self.gradients)?;
        let partials: Vec<_> = self.encoder.partials().chain(self.head.partials()).collect();
        backend.sum_partials(&partials, &mut self.gradients)
    }

    /// What an optimizer needs: the uploaded step, and the gradients.
    pub fn step_and_gradients(&mut self) -> (List<'_, B, Step>, &mut B::Values) {
        (self.forward.batch.step(), &mut self.gradients)
    }

    /// The sum of the losses of the batches since it was last cleared. It waits for the device.
    pub fn loss(&self) -> Result<f64> {
        self.head.loss()
    }

    pub fn clear_loss(&mut self) -> Result<()> {
        self.head.clear_loss()
    }

    /// The loss and the gradients of one batch, with the dropout of a fixed key.
    pub fn once(backend: &B, model: &Model<B>, objective: Objective, batch: &Batch) -> Result<(f64, Vec<f64>)> {
        let mut backprop = Self::new(backend, model, objective, batch.size())?;
        backprop.upload(batch, Step::default())?;
        backend.replay(&mut None, || backprop.run(backend, model))?;
        let gradients = backprop.gradients.read(0..model.layout().size())?;
        Ok((backprop.loss()?, gradients.into_iter().map(Real::widen).collect()))
    }
}

//! The model's weights on a device, and the buffers of its forward pass.

use super::batch::DeviceBatch;
use super::word_encoder::{WordEncoder, WordEncoderState};
use super::{Capacity, Config};
use crate::Result;
use crate::backend::{Backend, Buffer};
use crate::nn::{Head, HeadInput, HeadLabels, HeadState, Layout};

pub struct Model<B: Backend> {
    config: Config,
    layout: Layout,
    pub(super) parameters: B::Values,
    pub(super) encoder: WordEncoder<B>,
    pub(super) head: Head<B>,
}

impl<B: Backend> Model<B> {
    /// `values` gives the parameters, once their layout is known.
    pub fn new(backend: &B, config: &Config, values: impl FnOnce(&Layout) -> Result<Vec<B::Real>>) -> Result<Self> {
        config.validate()?;
        let mut layout = Layout::default();
        let encoder = WordEncoder::new(backend, &mut layout, config)?;
        let head = Head::new(backend, &mut layout, config.head_shape())?;
        let values = values(&layout)?;
        let mut model =
            Self { config: config.clone(), parameters: backend.values(layout.size())?, layout, encoder, head };
        model.update(backend, |parameters| parameters.write(&values))?;
        Ok(model)
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn parameters(&self) -> &B::Values {
        &self.parameters
    }

    pub fn read_parameters(&self) -> Result<Vec<B::Real>> {
        self.parameters.read(0..self.layout.size())
    }

    /// Changes the parameters, and then the layers' packed copies of them.
    pub fn update(&mut self, backend: &B, change: impl FnOnce(&mut B::Values) -> Result<()>) -> Result<()> {
        change(&mut self.parameters)?;
        self.encoder.pack(backend, &self.parameters)?;
        self.head.pack(backend, &self.parameters)
    }

    pub(super) fn run_head(
        &self,
        backend: &B,
        batch: &DeviceBatch<B>,
        encoded: &WordEncoderState<B>,
        state: &mut HeadState<B>,
        labels: Option<HeadLabels<B>>,
    ) -> Result<()> {
        let input = HeadInput {
            samples: batch.samples(),
            sequences: batch.clause_sequences(),
            clauses: &encoded.pooled.output,
        };
        self.head.run(backend, &self.parameters, input, state, labels)
    }
}

/// Room for one batch on its way forward.
pub(super) struct Workspace<B: Backend> {
    pub batch: DeviceBatch<B>,
    pub encoder: WordEncoderState<B>,
    pub head: HeadState<B>,
}

impl<B: Backend> Workspace<B> {
    pub fn new(backend: &B, model: &Model<B>, capacity: Capacity, training: bool) -> Result<Self> {
        Ok(Self {
            batch: DeviceBatch::new(backend, &model.config, capacity, training && !model.config.frozen_embedding)?,
            encoder: model.encoder.state(backend, capacity)?,
            head: model.head.state(backend, capacity.samples, capacity.clauses)?,
        })
    }
}

//! Encodes each clause alone: ALBERT or BERT, one new layer, the first token, dropout, a projection.

use super::Config;
use super::layers::EncoderPass;
use crate::Result;
use crate::backend::Backend;
use crate::backend::ops::{MoveRows, Movement, Partials, Then};
use crate::models::model::{Given, Learning};
use crate::models::{Capacity, Transformer};
use crate::nn::{self, Encoder, EncoderOptions, Layout, Linear};

/// What the names of the checkpoint's tensors start with.
pub const PREFIX: &str = "encoder.";

pub struct PretrainedEncoder {
    encoder: Encoder,
    projection: Linear,
    width: usize,
}

struct PretrainedPass<B: Backend> {
    encoder: nn::EncoderPass<B>,
    projection: Linear,
    width: usize,
    /// A padded row for each sequence, and then its gradient.
    projected: B::Operands,
    clauses: B::Values,
    clause_gradients: Option<B::Values>,
}

impl PretrainedEncoder {
    pub fn new(layout: &mut Layout, config: &Config, Transformer { encoder, freeze }: &Transformer) -> Result<Self> {
        let options =
            EncoderOptions { freeze: *freeze, extra_layer: Some("task_layer"), output_dropout: config.dropout };
        let (width, inputs) = (2 * config.hidden_size, encoder.hidden_size);
        Ok(Self {
            encoder: Encoder::new(layout, PREFIX, encoder, options)?,
            projection: Linear::new(layout, &["projection"], width, inputs, (inputs as f64).sqrt().recip())?,
            width,
        })
    }

    pub fn operands_per_token(&self) -> usize {
        self.encoder.operands_per_token()
    }

    pub fn pass<B: Backend>(&self, backend: &B, capacity: Capacity, training: bool) -> Result<Box<dyn EncoderPass<B>>> {
        let clauses = || backend.values(capacity.clauses * self.width);
        Ok(Box::new(PretrainedPass {
            encoder: nn::EncoderPass::new(backend, &self.encoder, capacity.words, capacity.clauses, training)?,
            projection: self.projection,
            width: self.width,
            projected: backend.operands(capacity.clauses * self.projection.outputs)?,
            clauses: clauses()?,
            clause_gradients: training.then(clauses).transpose()?,
        }))
    }
}

impl<B: Backend> EncoderPass<B> for PretrainedPass<B> {
    fn forward(
        &mut self,
        &Given { backend, parameters, batch }: &Given<B>,
    ) -> Result<(&B::Values, Option<&mut B::Values>)> {
        self.encoder.forward(backend, parameters, &batch.for_encoder())?;
        self.projection.forward(
            backend,
            parameters,
            batch.first_tokens(),
            &self.encoder.output,
            &mut self.projected,
        )?;
        let movement = Movement::Widen { large: &self.projected, small: &mut self.clauses };
        backend.move_rows(MoveRows { rows: batch.clause_sequences(), width: self.width, movement })?;
        Ok((&self.clauses, self.clause_gradients.as_mut()))
    }

    fn backward(
        &mut self,
        &Given { backend, parameters, batch }: &Given<B>,
        learning: &mut Learning<B>,
    ) -> Result<Vec<&Partials<B>>> {
        if let (Some(small), Some((first, first_gradient))) =
            (&self.clause_gradients, self.encoder.output_and_gradient())
        {
            let (rows, projected) = (batch.first_tokens(), &mut self.projected);
            let movement = Movement::Narrow { small, large: projected };
            backend.move_rows(MoveRows { rows: batch.clause_sequences(), width: self.width, movement })?;
            self.projection.backward_weights(
                backend,
                rows,
                first,
                projected,
                learning.gradients,
                learning.accumulate,
            )?;
            self.projection.backward_input(backend, parameters, rows, projected, Then::Nothing, first_gradient)?;
            self.encoder.backward(
                backend,
                parameters,
                &batch.for_encoder(),
                learning.gradients,
                learning.accumulate,
            )?;
        }
        Ok(Vec::new())
    }
}

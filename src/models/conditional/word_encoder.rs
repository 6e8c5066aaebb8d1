//! Encodes each clause alone: word vectors, dropout, a BiLSTM, attention pooling.

use super::batch::DeviceBatch;
use super::{Capacity, Config};
use crate::Result;
use crate::backend::Backend;
use crate::backend::ops::{Dropout, Partials, padded};
use crate::nn::{BiLstm, BiLstmGradients, BiLstmState, Embedding, Layout, Pooling, PoolingGradients, PoolingState};

pub struct WordEncoder<B: Backend> {
    embedding: Embedding,
    frozen: bool,
    dropout: Dropout,
    lstm: BiLstm<B>,
    pooling: Pooling,
}

pub struct WordEncoderState<B: Backend> {
    embedded: B::Operands,
    lstm: BiLstmState<B>,
    pub pooled: PoolingState<B>,
}

pub struct WordEncoderGradients<B: Backend> {
    /// Absent if the embedding is frozen.
    embedded: Option<B::Operands>,
    lstm: BiLstmGradients<B>,
    pub pooled: PoolingGradients<B>,
}

impl<B: Backend> WordEncoderGradients<B> {
    pub fn partials(&self) -> impl Iterator<Item = &Partials<B>> {
        self.lstm.partials.iter().chain([&self.pooled.partials])
    }
}

impl<B: Backend> WordEncoder<B> {
    pub fn new(backend: &B, layout: &mut Layout, config: &Config) -> Result<Self> {
        let embedding = Embedding::new(layout, "embedding", config.vocabulary_size, config.embedding_size)?;
        if config.frozen_embedding {
            layout.freeze();
        }
        Ok(Self {
            embedding,
            frozen: config.frozen_embedding,
            dropout: Dropout::new(config.dropout),
            lstm: BiLstm::new(backend, layout, "word_lstm", config.embedding_size, config.hidden_size)?,
            pooling: Pooling::new(layout, "word_attention", 2 * config.hidden_size)?,
        })
    }

    pub fn state(&self, backend: &B, capacity: Capacity) -> Result<WordEncoderState<B>> {
        Ok(WordEncoderState {
            embedded: backend.operands(capacity.words * padded(self.embedding.width))?,
            lstm: self.lstm.state(backend, capacity.words)?,
            pooled: self.pooling.state(backend, capacity.clauses)?,
        })
    }

    pub fn gradients(&self, backend: &B, capacity: Capacity) -> Result<WordEncoderGradients<B>> {
        Ok(WordEncoderGradients {
            embedded: (!self.frozen)
                .then(|| backend.operands(capacity.words * padded(self.embedding.width)))
                .transpose()?,
            lstm: self.lstm.gradients(backend, capacity.words)?,
            pooled: self.pooling.gradients(backend, capacity.clauses)?,
        })
    }

    pub fn pack(&mut self, backend: &B, parameters: &B::Values) -> Result<()> {
        self.lstm.pack(backend, parameters)
    }

    /// Dropout is on when there are `gradients` to come.
    pub fn forward(
        &self,
        backend: &B,
        parameters: &B::Values,
        batch: &DeviceBatch<B>,
        state: &mut WordEncoderState<B>,
        gradients: Option<&mut WordEncoderGradients<B>>,
    ) -> Result<()> {
        let (words, dropout) = (batch.word_sequences(), if gradients.is_some() { self.dropout } else { Dropout::NONE });
        self.embedding.forward(backend, parameters, words.rows, (dropout, batch.step()), &mut state.embedded)?;
        self.lstm.forward(backend, &words, &state.embedded, &mut state.lstm, gradients.map(|own| &mut own.lstm))?;
        self.pooling.forward(backend, parameters, batch.clauses(), &state.lstm.output, &mut state.pooled)
    }

    /// Writes the embedding's gradient to `gradients`, and leaves the others as partial sums in `own`.
    pub fn backward(
        &self,
        backend: &B,
        parameters: &B::Values,
        batch: &DeviceBatch<B>,
        state: &mut WordEncoderState<B>,
        own: &mut WordEncoderGradients<B>,
        gradients: &mut B::Values,
    ) -> Result<()> {
        let hidden = (&state.lstm.output, &mut own.lstm.output);
        self.pooling.backward(backend, parameters, batch.clauses(), hidden, &state.pooled, &mut own.pooled)?;
        let words = batch.word_sequences();
        self.lstm.backward(backend, &words, &state.embedded, &mut state.lstm, &mut own.lstm, own.embedded.as_mut())?;
        let Some(embedded) = &own.embedded else { return Ok(()) };
        self.embedding.backward(backend, batch.occurrences(), (self.dropout, batch.step()), embedded, gradients)
    }
}

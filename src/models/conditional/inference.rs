//! Runs the model forward over any number of samples.

use super::model::Workspace;
use super::{Batch, Batcher, Capacity, Config, Model, Verdict};
use crate::backend::records::Step;
use crate::backend::{Backend, Buffer, Real};
use crate::data::Encoded;
use crate::{Error, Result};

/// Batches are cut by words, so that memory stays bounded however long the documents are.
const WORDS_PER_BATCH: usize = 1 << 15;

/// Buffers for running one model, which grow with the batches.
pub struct Inference<B: Backend> {
    batcher: Batcher,
    capacity: Capacity,
    room: Option<(Option<B::Recording>, Workspace<B>)>,
}

impl<B: Backend> Inference<B> {
    pub fn new(config: &Config) -> Self {
        Self { batcher: Batcher::new(config), capacity: Capacity::default(), room: None }
    }

    /// `model` must be the same on every call, though its parameters may change.
    pub fn run(&mut self, backend: &B, model: &Model<B>, data: &Encoded) -> Result<Vec<Verdict>> {
        let mut verdicts = Vec::with_capacity(data.samples.len());
        while verdicts.len() < data.samples.len() {
            let mut words = 0;
            let fitting = (verdicts.len()..data.samples.len()).take_while(|&index| {
                let first = words == 0;
                words += data.samples[index].words;
                first || words <= WORDS_PER_BATCH
            });
            let batch = self.batcher.for_inference(data, &fitting.collect::<Vec<_>>())?;
            self.run_batch(backend, model, &batch, &mut verdicts)?;
        }
        Ok(verdicts)
    }

    fn run_batch(&mut self, backend: &B, model: &Model<B>, batch: &Batch, verdicts: &mut Vec<Verdict>) -> Result<()> {
        let size = batch.size();
        if self.capacity.max(size) != self.capacity {
            let [samples, clauses, words] = [size.samples, size.clauses, size.words].map(usize::next_power_of_two);
            self.capacity = self.capacity.max(Capacity { samples, clauses, words });
            self.room = None;
        }
        let (recording, Workspace { batch: uploaded, encoder, head }) = match &mut self.room {
            Some(room) => room,
            none => none.insert((None, Workspace::new(backend, model, self.capacity, false)?)),
        };
        uploaded.upload(batch, Step::default())?;
        backend.replay(recording, || {
            model.encoder.forward(backend, &model.parameters, uploaded, encoder, None)?;
            model.run_head(backend, uploaded, encoder, head, None)
        })?;

        let config = model.config();
        let probabilities = head.probabilities.read(0..2 * size.samples)?;
        let mask = config.mask.then(|| head.mask.read(0..size.clauses)).transpose()?;
        if probabilities.iter().any(|probability| probability.widen().is_nan()) {
            return Err(Error::Numerical("the model's output is not a number: its weights have overflowed".into()));
        }
        verdicts.extend(batch.samples.iter().zip(probabilities.chunks_exact(2)).map(|(sample, probabilities)| {
            let context = |mask: &Vec<B::Real>| {
                mask[sample.clauses.elements(1)][sample.causes as usize + 1..].iter().map(|p| p.widen()).collect()
            };
            Verdict {
                probability: probabilities[0].widen(),
                probability_without_context: config.aggregate.then(|| probabilities[1].widen()),
                context_probabilities: mask.as_ref().map(context),
            }
        }));
        Ok(())
    }
}

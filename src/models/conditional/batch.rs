//! A batch as the layers take it: flat word ids and spans, so that padding never exists.

use rustc_hash::FxHashMap;

use super::Config;
use crate::backend::records::{Sample, Span, Step, Word};
use crate::backend::{Backend, List, ListId, Lists, ListsLayout};
use crate::data::Encoded;
use crate::nn::{Occurrences, Sequences, WordSorter, longest_first};
use crate::{Error, Result};

/// Keeps every row index, doubled for the two directions, inside 32 bits.
const MOST_WORDS: usize = 1 << 30;

/// The size of a batch, or the most that buffers have room for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Capacity {
    pub samples: usize,
    pub clauses: usize,
    pub words: usize,
}

impl Capacity {
    /// The size of a training batch of these samples.
    pub fn of(data: &Encoded, indexes: &[usize]) -> Self {
        let samples = || indexes.iter().map(|&index| &data.samples[index]);
        let clauses = samples().map(|sample| sample.clauses.len()).sum();
        Self { samples: indexes.len(), clauses, words: samples().map(|sample| sample.words).sum() }
    }

    pub fn max(self, other: Self) -> Self {
        Self {
            samples: self.samples.max(other.samples),
            clauses: self.clauses.max(other.clauses),
            words: self.words.max(other.words),
        }
    }
}

/// Only a [`Batcher`] makes one, so no index in it is out of range for a kernel.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    words: Vec<u32>,
    /// The words of each clause of each sample.
    clauses: Vec<Span>,
    clauses_by_length: Vec<Span>,
    /// For each clause, 1 if it is a condition.
    conditions: Vec<u32>,
    pub(super) samples: Vec<Sample>,
    samples_by_length: Vec<Span>,
    distinct_words: Vec<Word>,
    positions: Vec<u32>,
}

impl Batch {
    pub fn size(&self) -> Capacity {
        Capacity { samples: self.samples.len(), clauses: self.clauses.len(), words: self.words.len() }
    }
}

/// Makes batches for one model.
pub struct Batcher {
    config: Config,
    sorter: WordSorter,
}

impl Batcher {
    pub fn new(config: &Config) -> Self {
        Self { config: config.clone(), sorter: WordSorter::new(config.vocabulary_size) }
    }

    /// Each clause is encoded wherever it occurs, with dropout of its own.
    pub fn for_training(&mut self, data: &Encoded, indexes: &[usize]) -> Result<Batch> {
        let mut batch = self.gather(data, indexes, None)?;
        if !self.config.frozen_embedding {
            (batch.distinct_words, batch.positions) = self.sorter.sort(&batch.words);
        }
        Ok(batch)
    }

    /// Each distinct clause is encoded once.
    pub fn for_inference(&self, data: &Encoded, indexes: &[usize]) -> Result<Batch> {
        self.gather(data, indexes, Some(FxHashMap::default()))
    }

    fn gather(&self, data: &Encoded, indexes: &[usize], mut seen: Option<FxHashMap<u32, Span>>) -> Result<Batch> {
        let size = Capacity::of(data, indexes);
        if size.words > MOST_WORDS {
            return Err(Error::Data(format!("a batch has {} words, and the limit is {MOST_WORDS}", size.words)));
        }
        let mut batch =
            Batch { words: Vec::with_capacity(size.words), conditions: vec![0; size.clauses], ..Batch::default() };
        let mut encoded = Vec::with_capacity(size.clauses);
        for sample in indexes.iter().map(|&index| &data.samples[index]) {
            let context = sample.clauses.len() - sample.causes - 1;
            let concat = self.config.context == super::Context::Concat;
            if sample.causes > self.config.cause_slots || (concat && context > self.config.context_slots) {
                return Err(Error::Data("a sample has more clauses than the model has slots".into()));
            }
            let first = batch.clauses.len();
            for &clause in &sample.clauses {
                let mut append = || {
                    let words = data.clause(clause);
                    let span = Span { start: batch.words.len() as u32, len: words.len() as u32 };
                    batch.words.extend_from_slice(words);
                    encoded.push(span);
                    span
                };
                let span = match &mut seen {
                    Some(seen) => *seen.entry(clause).or_insert_with(append),
                    None => append(),
                };
                batch.clauses.push(span);
            }
            sample.conditions.iter().for_each(|position| batch.conditions[first + position] = 1);
            batch.samples.push(Sample {
                clauses: Span { start: first as u32, len: sample.clauses.len() as u32 },
                causes: sample.causes as u32,
                causal: sample.causal.into(),
                causal_without_context: (!sample.conditional).into(),
                has_conditions: (!sample.conditions.is_empty()).into(),
            });
        }
        if batch.words.iter().fold(0, |most, &word| word.max(most)) as usize >= self.config.vocabulary_size {
            return Err(Error::Data("a word id is outside the model's vocabulary".into()));
        }
        batch.clauses_by_length = longest_first(&encoded);
        batch.samples_by_length = longest_first(&batch.samples.iter().map(|sample| sample.clauses).collect::<Vec<_>>());
        Ok(batch)
    }
}

/// The batch that is on the device.
pub(super) struct DeviceBatch<B: Backend> {
    lists: Lists<B>,
    step: ListId<Step>,
    words: ListId<u32>,
    clauses: ListId<Span>,
    clauses_by_length: ListId<Span>,
    conditions: ListId<u32>,
    samples: ListId<Sample>,
    samples_by_length: ListId<Span>,
    distinct_words: ListId<Word>,
    positions: ListId<u32>,
}

impl<B: Backend> DeviceBatch<B> {
    /// `sorted` says whether batches come with their words sorted, for the embedding's gradient.
    pub fn new(backend: &B, config: &Config, capacity: Capacity, sorted: bool) -> Result<Self> {
        let mut layout = ListsLayout::default();
        let positions = if sorted { capacity.words } else { 0 };
        Ok(Self {
            step: layout.add(1),
            words: layout.add(capacity.words),
            clauses: layout.add(capacity.clauses),
            clauses_by_length: layout.add(capacity.clauses),
            conditions: layout.add(capacity.clauses),
            samples: layout.add(capacity.samples),
            samples_by_length: layout.add(capacity.samples),
            positions: layout.add(positions),
            distinct_words: layout.add(positions.min(config.vocabulary_size)),
            lists: Lists::new(backend, &layout)?,
        })
    }

    pub fn upload(&mut self, batch: &Batch, step: Step) -> Result<()> {
        self.lists.set(self.step, &[step])?;
        self.lists.set(self.words, &batch.words)?;
        self.lists.set(self.clauses, &batch.clauses)?;
        self.lists.set(self.clauses_by_length, &batch.clauses_by_length)?;
        self.lists.set(self.conditions, &batch.conditions)?;
        self.lists.set(self.samples, &batch.samples)?;
        self.lists.set(self.samples_by_length, &batch.samples_by_length)?;
        self.lists.set(self.positions, &batch.positions)?;
        self.lists.set(self.distinct_words, &batch.distinct_words)?;
        self.lists.upload()
    }

    pub fn step(&self) -> List<'_, B, Step> {
        self.lists.get(self.step)
    }

    pub fn clauses(&self) -> List<'_, B, Span> {
        self.lists.get(self.clauses)
    }

    pub fn samples(&self) -> List<'_, B, Sample> {
        self.lists.get(self.samples)
    }

    /// The clauses as sequences of words, whose rows are the word ids.
    pub fn word_sequences(&self) -> Sequences<'_, B> {
        Sequences { rows: self.lists.get(self.words), spans: self.lists.get(self.clauses_by_length) }
    }

    /// The samples as sequences of clauses, whose rows are the condition labels.
    pub fn clause_sequences(&self) -> Sequences<'_, B> {
        Sequences { rows: self.lists.get(self.conditions), spans: self.lists.get(self.samples_by_length) }
    }

    pub fn occurrences(&self) -> Occurrences<'_, B> {
        Occurrences { words: self.lists.get(self.distinct_words), positions: self.lists.get(self.positions) }
    }
}

//! Samples as word ids, with each distinct clause stored once.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Document, Vocabulary, needs_segmenting, words};
use crate::Result;

#[derive(Clone, Debug)]
pub struct EncodedSample {
    /// Indexes of clauses: the causes, the emotion clause, the context. An emotion that is a cause is there twice.
    pub clauses: Vec<u32>,
    pub causes: usize,
    /// Positions in `clauses`.
    pub conditions: Vec<usize>,
    pub causal: bool,
    pub conditional: bool,
    /// The words of all its clauses.
    pub words: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Encoded {
    words: Vec<u32>,
    clause_ends: Vec<usize>,
    pub samples: Vec<EncodedSample>,
}

/// One sample spelled out, as it is exchanged with PyTorch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WordIds {
    pub causes: Vec<Vec<u32>>,
    pub emotion: Vec<u32>,
    pub context: Vec<Vec<u32>>,
    /// Indexes into `context`.
    pub conditions: Vec<usize>,
    pub label: bool,
    pub conditional: bool,
}

impl Encoded {
    /// An empty clause reads as one unknown word.
    pub fn new(documents: &[Document], vocabulary: &Vocabulary) -> Result<Self> {
        let mut encoded = Self::default();
        let mut known = FxHashMap::<(&str, bool), u32>::default();
        for document in documents {
            let segment = needs_segmenting(document);
            let mut clauses = Vec::with_capacity(document.clauses.len() + 1);
            let mut conditions = Vec::new();
            for index in document.causes.iter().copied().chain([document.emotion]).chain(document.context()) {
                if document.condition_clauses().binary_search(&index).is_ok() {
                    conditions.push(clauses.len());
                }
                let text = &*document.clauses[index];
                let clause = match known.get(&(text, segment)) {
                    Some(&clause) => clause,
                    None => {
                        let words = words(text, segment)?;
                        let ids = words.iter().map(|word| vocabulary.id(word)).chain(words.is_empty().then_some(0));
                        *known.entry((text, segment)).or_insert(encoded.push_clause(ids))
                    }
                };
                clauses.push(clause);
            }
            let labels = (document.label == Some(true), document.is_conditional());
            encoded.push_sample(clauses, document.causes.len(), conditions, labels);
        }
        Ok(encoded)
    }

    pub fn from_word_ids<'a>(samples: impl IntoIterator<Item = &'a WordIds>) -> Self {
        let mut encoded = Self::default();
        for sample in samples {
            let texts = sample.causes.iter().chain([&sample.emotion]).chain(&sample.context);
            let clauses = texts.map(|words| encoded.push_clause(words.iter().copied())).collect();
            let conditions = sample.conditions.iter().map(|index| index + sample.causes.len() + 1).collect();
            encoded.push_sample(clauses, sample.causes.len(), conditions, (sample.label, sample.conditional));
        }
        encoded
    }

    pub fn word_ids(&self, sample: usize) -> WordIds {
        let sample = &self.samples[sample];
        let texts: Vec<Vec<u32>> = sample.clauses.iter().map(|&clause| self.clause(clause).to_vec()).collect();
        WordIds {
            causes: texts[..sample.causes].to_vec(),
            emotion: texts[sample.causes].clone(),
            context: texts[sample.causes + 1..].to_vec(),
            conditions: sample.conditions.iter().map(|position| position - sample.causes - 1).collect(),
            label: sample.causal,
            conditional: sample.conditional,
        }
    }

    /// Meaningless samples for checking arithmetic, with the given numbers of causes and context clauses.
    pub fn random(seed: u64, shapes: &[(usize, usize)], vocabulary_size: usize, longest_clause: usize) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut encoded = Self::default();
        for (index, &(causes, context)) in shapes.iter().enumerate() {
            let clauses = (0..causes + 1 + context).map(|_| {
                let len = random.random_range(1..=longest_clause);
                encoded.push_clause((0..len).map(|_| random.random_range(0..vocabulary_size as u32)))
            });
            let clauses: Vec<u32> = clauses.collect();
            let conditional = index % 3 != 1;
            let conditions = (causes + 1..clauses.len()).step_by(2).filter(|_| conditional).collect();
            encoded.push_sample(clauses, causes, conditions, (index % 2 == 0, conditional));
        }
        encoded
    }

    pub fn clause(&self, index: u32) -> &[u32] {
        let start = index.checked_sub(1).map_or(0, |previous| self.clause_ends[previous as usize]);
        &self.words[start..self.clause_ends[index as usize]]
    }

    fn push_clause(&mut self, words: impl Iterator<Item = u32>) -> u32 {
        self.words.extend(words);
        self.clause_ends.push(self.words.len());
        self.clause_ends.len() as u32 - 1
    }

    fn push_sample(
        &mut self,
        clauses: Vec<u32>,
        causes: usize,
        conditions: Vec<usize>,
        (causal, conditional): (bool, bool),
    ) {
        let words = clauses.iter().map(|&clause| self.clause(clause).len()).sum();
        self.samples.push(EncodedSample { clauses, causes, conditions, causal, conditional, words });
    }
}

//! Training samples in which splicing says nothing of the label.
//!
//! Among the paper's samples, an untouched context is negative two times in three, and a wholly replaced one never. A model
//! that reads a document whole learns that, and rejects real text. Here every causal sample has a twin that is not causal,
//! and that has lost as many context clauses in the same way.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::document::sorted;
use super::donors::{Donors, Role};
use super::facts::Facts;
use super::sample::{is_source, label};
use super::{Document, Kind};

/// The share of the twins whose clauses are removed rather than replaced. Real text that lacks its condition has no splice.
const REMOVED_SHARE: f64 = 0.15;
/// How many clauses stand in for the conditions of a document that has none. Labelled ones have about as many.
const DECOY_COUNTS: [usize; 6] = [1, 2, 2, 3, 3, 4];

/// What makes a sample of a document.
#[derive(Clone, Copy)]
struct Edit<'a> {
    /// The context clauses that go, in order.
    cut: &'a [usize],
    kind: Kind,
}

/// `sets` sets of twins from each document, in an order and a number that depend on the `round` only where donors are
/// scarce. Finished samples pass through.
pub(super) fn twins(documents: &[Document], sets: usize, seed: u64, round: usize) -> Vec<Document> {
    let facts = Facts::of(documents, label, false);
    let mut maker =
        Maker { documents, donors: Donors::new(documents, &facts, is_source), random: ChaCha8Rng::seed_from_u64(seed) };
    // Clear of the stream that the paper's samples of this round draw from.
    maker.random.set_stream(((round as u64) << 40) + 2);
    let mut samples = Vec::new();
    for (index, document) in documents.iter().enumerate() {
        match is_source(document) {
            true => (0..sets).for_each(|_| samples.extend(maker.set(index))),
            false => samples.push(Document { label: Some(label(document)), ..document.clone() }),
        }
    }
    samples
}

struct Maker<'a> {
    documents: &'a [Document],
    donors: Donors<'a>,
    random: ChaCha8Rng,
}

impl Maker<'_> {
    /// One pair of twins, or four from a document with conditions, since those are few and have more to teach.
    fn set(&mut self, index: usize) -> Vec<Document> {
        let document = &self.documents[index];
        let (context, conditions) = (Vec::from_iter(document.context()), document.condition_clauses());
        let with_wrong_emotion = |cut, kind| [Edit { cut, kind }, Edit { cut, kind: Kind::EmotionReplaced }];
        let untouched = with_wrong_emotion(&[], Kind::Original);
        if !document.is_conditional() {
            let count = *DECOY_COUNTS.choose(&mut self.random).expect("there are counts");
            let cut = match self.random.random::<f64>() {
                ..0.45 => return self.make(index, &untouched),
                ..0.6 => self.decoys(document, &context, count),
                _ => context,
            };
            return self.make(index, &with_wrong_emotion(&cut, Kind::ContextReplaced));
        }
        let mut samples = self.make(index, &untouched);
        let [kept, lost] = [Kind::OtherContextReplaced, Kind::ConditionsReplaced];
        if conditions.is_empty() {
            // Nobody has said where the condition is, so only cutting all the context surely takes it.
            let all = (!context.is_empty()).then_some(Edit { cut: &context, kind: lost });
            samples.extend(self.make(index, all.as_slice()));
            return samples;
        }
        let others = Vec::from_iter(context.into_iter().filter(|clause| conditions.binary_search(clause).is_err()));
        for _ in 0..2 {
            let few = self.decoys(document, &others, conditions.len());
            samples.extend(self.make(index, &[Edit { cut: &few, kind: kept }, Edit { cut: conditions, kind: lost }]));
        }
        samples.extend(self.make(index, &with_wrong_emotion(&others, kept)));
        samples
    }

    /// Some of the `clauses`, placed as conditions tend to be: near the pair, and more often before it.
    fn decoys(&mut self, document: &Document, clauses: &[usize], count: usize) -> Vec<usize> {
        let pair = || document.causes.iter().chain([&document.emotion]);
        let weight = |&clause: &usize| {
            let distance = pair().map(|own| own.abs_diff(clause)).min().unwrap_or(0);
            (if pair().any(|&own| own > clause) { 1.0 } else { 0.4 }) / (distance as f64 + 1.5)
        };
        sorted(clauses.sample_weighted(&mut self.random, count, weight).expect("the weights are positive").copied())
    }

    /// Makes the edits in one way, as far as there are donors.
    fn make(&mut self, index: usize, edits: &[Edit]) -> Vec<Document> {
        let removes = self.random.random_bool(REMOVED_SHARE);
        edits.iter().filter_map(|&edit| self.edited(index, edit, removes)).collect()
    }

    fn edited(&mut self, index: usize, Edit { cut, kind }: Edit, removes: bool) -> Option<Document> {
        let document = &self.documents[index];
        let is_causal = !matches!(kind, Kind::ConditionsReplaced | Kind::EmotionReplaced);
        let mut sample = Document {
            label: Some(is_causal),
            conditional: Some(document.is_conditional()),
            conditions: if is_causal { document.conditions.clone() } else { Some(Vec::new()) },
            sampled: Some((kind, index)),
            ..document.clone()
        };
        if kind == Kind::EmotionReplaced {
            sample.clauses[document.emotion] =
                self.donors.draw(index, Role::WrongEmotion, &mut self.random)?.text.clone();
        }
        if removes {
            return Some(without(sample, cut));
        }
        for &clause in cut {
            sample.clauses[clause] = self.donors.draw(index, Role::NoCondition, &mut self.random)?.text.clone();
        }
        Some(sample)
    }
}

/// Takes out context clauses that are none of its conditions.
fn without(mut sample: Document, cut: &[usize]) -> Document {
    let indexes = sample.causes.iter_mut().chain([&mut sample.emotion]).chain(sample.conditions.iter_mut().flatten());
    indexes.for_each(|index| *index -= cut.partition_point(|clause| clause < index));
    let mut indexes = 0..;
    sample.clauses.retain(|_| indexes.next().is_some_and(|index| cut.binary_search(&index).is_err()));
    sample
}

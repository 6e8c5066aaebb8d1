//! The clauses that sampling may move from one document into another.

use std::hash::Hash;

use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use rustc_hash::FxHashMap;

use super::Document;

/// A clause, by the index of its document and its index there.
#[derive(Clone, Copy)]
pub(super) struct Donor {
    pub document: usize,
    pub clause: usize,
}

/// A document's texts and category as numbers, equal where they are the same.
struct Keys {
    text: usize,
    clauses: Vec<usize>,
    category: Option<usize>,
}

pub(super) struct Donors {
    keys: Vec<Keys>,
    context: Vec<Donor>,
    /// Sorted by category, so that a draw can step over its own.
    emotions: Vec<Donor>,
}

impl Donors {
    /// Collects the clauses of the documents that `may_give`.
    pub fn new(documents: &[Document], may_give: impl Fn(&Document) -> bool) -> Self {
        let (mut texts, mut categories) = (FxHashMap::default(), FxHashMap::default());
        let mut donors = Self { keys: Vec::new(), context: Vec::new(), emotions: Vec::new() };
        for (index, document) in documents.iter().enumerate() {
            let clauses = document.clauses.iter().map(|text| number(&mut texts, text.split_whitespace().collect()));
            let clauses = clauses.collect();
            let category = document.category().map(|name| number(&mut categories, name));
            donors.keys.push(Keys { text: number(&mut texts, document.text()), clauses, category });
            if may_give(document) {
                let donor = |clause| Donor { document: index, clause };
                let has_text = |&clause: &usize| !document.clauses[clause].trim().is_empty();
                donors.context.extend(document.context().filter(has_text).map(donor));
                donors.emotions.extend(category.map(|_| donor(document.emotion)));
            }
        }
        donors.emotions.sort_by_key(|donor| donors.keys[donor.document].category);
        donors
    }

    /// A context clause for document `target`.
    pub fn context_clause(&self, target: usize, random: &mut ChaCha8Rng) -> Option<Donor> {
        self.draw(target, self.context.len(), |index| self.context[index], random)
    }

    /// An emotion clause of another category than that of document `target`.
    pub fn emotion_clause(&self, target: usize, random: &mut ChaCha8Rng) -> Option<Donor> {
        let own = Some(self.keys[target].category?);
        let start = self.emotions.partition_point(|donor| self.keys[donor.document].category < own);
        let same = self.emotions[start..].partition_point(|donor| self.keys[donor.document].category == own);
        let other = |index| self.emotions[if index < start { index } else { index + same }];
        self.draw(target, self.emotions.len() - same, other, random)
    }

    /// Draws a clause that is nowhere in the target, or a removed condition could come back through a copy of it.
    fn draw(&self, target: usize, count: usize, at: impl Fn(usize) -> Donor, random: &mut ChaCha8Rng) -> Option<Donor> {
        const GUESSES: usize = 32;
        let target = &self.keys[target];
        let fits = |donor: &Donor| {
            let source = &self.keys[donor.document];
            source.text != target.text && !target.clauses.contains(&source.clauses[donor.clause])
        };
        let guessed = (0..GUESSES.min(count)).map(|_| at(random.random_range(0..count))).find(fits);
        guessed.or_else(|| {
            let fitting: Vec<Donor> = (0..count).map(&at).filter(fits).collect();
            (!fitting.is_empty()).then(|| fitting[random.random_range(0..fitting.len())])
        })
    }
}

/// Numbers keys in order of first appearance.
fn number<K: Hash + Eq>(numbers: &mut FxHashMap<K, usize>, key: K) -> usize {
    let next = numbers.len();
    *numbers.entry(key).or_insert(next)
}

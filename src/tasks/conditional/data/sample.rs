//! Makes positive and negative samples from documents by replacing their clauses.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::BuildHasher;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;

use super::document::prefetch;
use super::donors::{Donor, Donors, Role};
use super::facts::{Facts, Key};
use super::groups::with_groups;
use super::{Document, needs_segmenting, words};
use crate::text::{Id, Part};
use crate::{Error, Result};

/// Far above any useful value, and low enough that a slip of the keyboard does not fill the memory.
const MAX_N: usize = 1000;
/// How often a variant is drawn before it is given up, while each draw equals a sample with the other label.
const ATTEMPTS: usize = 32;

/// Samples, and what the user should know about them.
#[derive(Clone, Debug)]
pub struct Sampled {
    /// Each document, followed by its variants.
    pub samples: Vec<Document>,
    /// How many samples could not be made, and why.
    pub notes: Vec<String>,
}

/// How a sample was made from its document.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// It is the document itself.
    Original,
    /// All the context of a document that is not conditional was replaced.
    ContextReplaced,
    /// A conditional document kept its conditions, and the rest of its context was replaced.
    OtherContextReplaced,
    /// Its condition clauses were replaced.
    ConditionsReplaced,
    /// Its emotion clause was replaced by one of another category.
    EmotionReplaced,
}

/// Labels each document and follows it with its variants, `n` or so of each kind. Finished samples pass through.
/// A document and its variants share a group: its own, or else one named after its id. No clause crosses from one
/// `split` to another.
pub fn sample(documents: &[Document], n: usize, seed: u64) -> Result<Sampled> {
    let (mut sampler, documents) = (Sampler::for_round(n, seed, 0)?, with_groups(documents));
    Ok(Sampled { samples: sampler.sample(&documents)?, notes: sampler.notes() })
}

/// As [`sample`], but hands each sample over as it is made, and keeps none. Gives the notes.
pub fn sample_each(
    documents: &[Document],
    n: usize,
    seed: u64,
    mut take: impl FnMut(Document) -> Result<()>,
) -> Result<Vec<String>> {
    let mut sampler = Sampler::for_round(n, seed, 0)?;
    sampler.sample_each(&with_groups(documents), |_, sample| take(sample)).map(|()| sampler.notes())
}

/// What was missing when a variant could not be made.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Shortfall {
    Category,
    EmotionDonor,
    Context,
    ContextDonor,
    Contradiction,
}

impl Shortfall {
    fn reason(self) -> &'static str {
        match self {
            Self::Category => "their documents have no `emotion_category`",
            Self::EmotionDonor => "no other document has an emotion clause of another category that makes a false pair",
            Self::Context => "their conditional documents have no context to replace",
            Self::ContextDonor => "no other document has a different context clause to give",
            Self::Contradiction => "each would equal a sample with the other label",
        }
    }
}

/// The clauses that a variant replaces, each with its donor.
type Drawn<'a> = Vec<(usize, Donor<'a>)>;

/// What a variant replaces.
enum Change {
    /// Context clauses that do not matter: the label and the conditions stay.
    Bystanders(Vec<usize>),
    /// Context clauses that hold the condition.
    Conditions(Vec<usize>),
    Emotion,
}

impl Change {
    fn kind(&self, document: &Document) -> Kind {
        match self {
            Self::Bystanders(_) if document.is_conditional() => Kind::OtherContextReplaced,
            Self::Bystanders(_) => Kind::ContextReplaced,
            Self::Conditions(_) => Kind::ConditionsReplaced,
            Self::Emotion => Kind::EmotionReplaced,
        }
    }

    fn keeps_the_label(&self) -> bool {
        matches!(self, Self::Bystanders(_))
    }

    /// `source` is the document's index.
    fn draw<'a>(
        &self,
        source: usize,
        document: &Document,
        donors: &Donors<'a>,
        random: &mut ChaCha8Rng,
    ) -> Result<Drawn<'a>, Shortfall> {
        let (clauses, role, shortfall) = match self {
            Self::Conditions(clauses) if clauses.is_empty() => return Err(Shortfall::Context),
            Self::Emotion if document.category().is_none() => return Err(Shortfall::Category),
            Self::Bystanders(clauses) => (&clauses[..], Role::Bystander, Shortfall::ContextDonor),
            Self::Conditions(clauses) => (&clauses[..], Role::NoCondition, Shortfall::ContextDonor),
            Self::Emotion => (std::slice::from_ref(&document.emotion), Role::WrongEmotion, Shortfall::EmotionDonor),
        };
        let mut drawn = Vec::with_capacity(clauses.len());
        for &clause in clauses {
            drawn.push((clause, donors.draw(source, role, random).ok_or(shortfall)?));
        }
        Ok(drawn)
    }
}

fn changes(document: &Document, n: usize) -> Vec<(Change, usize)> {
    let conditions = document.condition_clauses();
    let others = document.context().filter(|clause| conditions.binary_search(clause).is_err()).collect();
    let mut changes = match (document.is_conditional(), conditions) {
        (false, _) => vec![(Change::Bystanders(others), n)],
        (true, []) => vec![(Change::Conditions(others), n)],
        (true, _) => vec![(Change::Bystanders(others), n - n / 2), (Change::Conditions(conditions.into()), n + n / 2)],
    };
    changes.push((Change::Emotion, n));
    changes
}

/// Whether a document is sampled from: it is not finished, nor conditional with its condition absent.
pub(super) fn is_source(document: &Document) -> bool {
    document.label.is_none() && !(document.is_conditional() && document.conditions.as_ref().is_some_and(Vec::is_empty))
}

pub(super) fn label(document: &Document) -> bool {
    document.label.unwrap_or_else(|| is_source(document))
}

/// Stands for all that a model reads of a document that has these clauses.
fn question(document: &Document, clauses: &[Key]) -> Key {
    FxBuildHasher.hash_one((clauses, document.emotion, &document.causes))
}

pub(super) struct Sampler {
    n: usize,
    random: ChaCha8Rng,
    shortfalls: BTreeMap<Shortfall, usize>,
    /// Whether to sample as the release that wrote checkpoints of format 1 did.
    pub legacy: bool,
}

impl Sampler {
    pub fn for_round(n: usize, seed: u64, round: usize) -> Result<Self> {
        if n > MAX_N {
            return Err(Error::Settings(format!("n, the number of samples of each kind, must be at most {MAX_N}")));
        }
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        // Clear of the streams that splitting, shuffling and the initial weights draw from the same seed.
        random.set_stream((round as u64) << 40);
        Ok(Self { n, random, shortfalls: BTreeMap::new(), legacy: false })
    }

    /// Samples from `documents`, with donors from among them only.
    pub fn sample(&mut self, documents: &[Document]) -> Result<Vec<Document>> {
        let mut samples = Vec::new();
        self.sample_each(documents, |_, sample| {
            samples.push(sample);
            Ok(())
        })?;
        Ok(samples)
    }

    /// `take` gets each sample after the index of its document.
    pub fn sample_each(
        &mut self,
        documents: &[Document],
        mut take: impl FnMut(usize, Document) -> Result<()>,
    ) -> Result<()> {
        documents.iter().try_for_each(Document::validate)?;
        let documents = &*segmented_if_mixed(documents)?;
        let (facts, part) = (Facts::of(documents, label, self.legacy), |it: &Document| it.split.unwrap_or(Part::Train));
        let donors = Part::ALL.map(|own| Donors::new(documents, &facts, |it| part(it) == own && is_source(it)));
        let mut labels: FxHashMap<Key, bool> =
            documents.iter().zip(&facts.keys).map(|(it, keys)| (question(it, &keys.clauses), label(it))).collect();
        for (index, document) in documents.iter().enumerate() {
            let mut original = document.clone();
            if document.label.is_none() {
                original.sampled = Some((Kind::Original, index));
                original.label = Some(is_source(document));
                original.conditional = Some(document.is_conditional());
            }
            let changes = if is_source(document) { changes(document, self.n) } else { Vec::new() };
            let mut variants = Vec::new();
            for change in changes.iter().flat_map(|(change, count)| std::iter::repeat_n(change, *count)) {
                let mut attempt = || {
                    let drawn = change.draw(index, document, &donors[part(document) as usize], &mut self.random)?;
                    let mut clauses = facts.keys[index].clauses.clone();
                    drawn.iter().for_each(|(clause, donor)| clauses[*clause] = donor.key);
                    let label = *labels.entry(question(document, &clauses)).or_insert(change.keeps_the_label());
                    Ok((self.legacy || label == change.keeps_the_label()).then_some(drawn))
                };
                match (0..ATTEMPTS).find_map(|_| attempt().transpose()).unwrap_or(Err(Shortfall::Contradiction)) {
                    Ok(drawn) => variants.push((change, drawn)),
                    Err(shortfall) => *self.shortfalls.entry(shortfall).or_default() += 1,
                }
            }
            prefetch(variants.iter().flat_map(|(_, drawn)| drawn).map(|(_, donor)| donor.text));
            let variant = |((change, drawn), number): ((&Change, Drawn), usize)| {
                let id = Id::from(format!("{}-v{number}", document.id).as_str());
                let mut variant = Document { id, sampled: Some((change.kind(document), index)), ..original.clone() };
                drawn.iter().for_each(|(clause, donor)| variant.clauses[*clause] = donor.text.clone());
                if let (Change::Emotion, [(_, donor)]) = (change, &drawn[..]) {
                    variant.emotion_category.clone_from(&documents[donor.document as usize].emotion_category);
                }
                if !change.keeps_the_label() {
                    (variant.label, variant.conditions) = (Some(false), Some(Vec::new()));
                }
                variant
            };
            let variants = Vec::from_iter(variants.into_iter().zip(1..).map(variant));
            std::iter::once(original).chain(variants).try_for_each(|sample| take(index, sample))?;
        }
        Ok(())
    }

    /// One note for each kind of sample that could not be made.
    pub fn notes(&self) -> Vec<String> {
        self.shortfalls.iter().map(|(why, count)| format!("{count} samples were not made: {}", why.reason())).collect()
    }
}

/// Segmenting is decided for a whole sample, so a sample must not mix clauses that need it with clauses that do not.
fn segmented_if_mixed(documents: &[Document]) -> Result<Cow<'_, [Document]>> {
    let sources = (0..documents.len()).filter(|&index| is_source(&documents[index]));
    let (unspaced, spaced): (Vec<_>, Vec<_>) = sources.partition(|&index| needs_segmenting(&documents[index]));
    let mut documents = Cow::Borrowed(documents);
    for index in unspaced.into_iter().filter(|_| !spaced.is_empty()) {
        for clause in &mut documents.to_mut()[index].clauses {
            *clause = words(clause, true)?.join(" ").into();
        }
    }
    Ok(documents)
}

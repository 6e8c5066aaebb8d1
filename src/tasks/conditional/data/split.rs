//! The training, development and test samples: as the data gives them, or else by five-fold cross-validation.

use std::borrow::Cow;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::Document;
use super::groups::{groups, is_ecpe_sample, named_groups, with_groups};
use super::sample::Sampler;
use super::twins::twins;
use crate::run::Digest;
use crate::run::splits::{Given, contradicted, gather};
use crate::text::Part;
use crate::{Error, Result};

pub const FOLDS: usize = 5;

/// Whether documents are split before they are sampled, or after.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Protocol {
    /// Split the documents, then sample inside each split
    #[default]
    Grouped,
    /// Sample, then split at random, which puts variants of one document on both sides
    Paper,
}

/// How documents become the samples of three splits.
#[derive(Clone, Copy, Debug)]
pub struct Splitting {
    pub protocol: Protocol,
    pub fold: usize,
    /// The samples of each kind to make from a document.
    pub variants: usize,
    pub seed: u64,
    /// Whether a fold is set aside for testing, if the data gives no test split.
    pub with_test: bool,
    /// Samples as the release that wrote checkpoints of format 1 did, true negatives included, so that its runs resume.
    pub legacy: bool,
}

impl Splitting {
    fn sampler(self, round: usize) -> Result<Sampler> {
        let mut sampler = Sampler::for_round(self.variants, self.seed, round)?;
        sampler.legacy = self.legacy;
        Ok(sampler)
    }

    fn twins(self, sources: &[Document], round: usize) -> Vec<Document> {
        twins(sources, self.variants.div_ceil(2), self.seed, round)
    }
}

/// The samples of one fold, each split in the order of the input.
#[derive(Clone, Debug)]
pub struct Split {
    pub train: Vec<Document>,
    pub development: Vec<Document>,
    pub test: Vec<Document>,
    /// For each sample of each split, the digest of the document that it was made from.
    pub digests: [Vec<Digest>; 3],
    pub notes: Vec<String>,
    splitting: Splitting,
    /// The documents that `train` was sampled from, unless samples of theirs are in the other splits too.
    sources: Option<Vec<Document>>,
    is_balanced: bool,
}

impl Split {
    /// Replaces the training samples by twins, if they were sampled from documents of their own.
    pub fn balance(&mut self) {
        if let Some(sources) = self.sources.as_ref().filter(|_| self.splitting.variants > 0) {
            (self.train, self.is_balanced) = (self.splitting.twins(sources, 0), true);
        }
    }

    /// The training samples drawn anew: as many, and the paper's of the same kinds in the same order. `round` counts from 1.
    pub fn redraw(&self, round: usize) -> Result<Vec<Document>> {
        let draw = |sources: &Vec<Document>| match self.is_balanced {
            true => Ok(self.splitting.twins(sources, round)),
            false => self.splitting.sampler(round)?.sample(sources),
        };
        // Where donors are scarce, luck decides how many samples can be made.
        let kinds = |samples: &[Document]| {
            Vec::from_iter(samples.iter().map(|sample| sample.sampled.filter(|_| !self.is_balanced)))
        };
        let drawn = self.sources.as_ref().map(draw).transpose()?;
        Ok(drawn.filter(|drawn| kinds(drawn) == kinds(&self.train)).unwrap_or_else(|| self.train.clone()))
    }
}

/// Leaves out the finished samples that another one repeats with the other label, and gives a note if there are any.
pub fn without_contradictions(documents: &[Document]) -> (Cow<'_, [Document]>, Option<String>) {
    let (contradicted, count) =
        contradicted(documents.iter().map(|it| Some(((&it.clauses, it.emotion, &it.causes), it.label?))));
    if count == 0 {
        return (documents.into(), None);
    }
    let kept = documents.iter().zip(contradicted).filter(|(_, contradicted)| !contradicted);
    let kept = Vec::from_iter(kept.map(|(document, _)| document.clone()));
    let rows = documents.len() - kept.len();
    (kept.into(), Some(format!("{count} samples are labelled both ways, so their {rows} rows are left out")))
}

/// Samples `documents` and splits them. A document's own `split` is obeyed, and a missing split comes out of the training
/// documents. The test parts of one seed's five folds partition those.
pub fn split(documents: &[Document], splitting: Splitting) -> Result<Split> {
    let Splitting { protocol, fold, seed, with_test, legacy, .. } = splitting;
    if fold >= FOLDS {
        return Err(Error::Settings(format!("there is no fold {fold}; the folds are 0 to {}", FOLDS - 1)));
    }
    let mut sampler = splitting.sampler(0)?;
    let (documents, contradictions) = if legacy { (documents.into(), None) } else { without_contradictions(documents) };
    let (documents, groups) = (&*documents, groups(&documents));
    let identity = |index: usize| {
        let document: &Document = &documents[index];
        (document.text(), document.emotion, &document.causes)
    };
    let mut given = Given::new(documents.iter().map(|document| document.split).collect(), &groups, identity);
    let mut notes = Vec::from_iter(contradictions.into_iter().chain(std::mem::take(&mut given.notes)));
    let missing = Missing {
        fold: (with_test && !given.has(Part::Test)).then_some(fold),
        development: !given.has(Part::Development),
    };
    if fold > 0 && missing.fold.is_none() {
        notes.push("`--fold` has no effect, since no fold is set aside for testing".into());
    }
    if !given.has(Part::Train) && !notes.is_empty() {
        let reasons: String = notes.iter().map(|note| format!("; {note}")).collect();
        return Err(Error::Data(format!("no document is left to train on{reasons}")));
    }

    let mut sampled = |documents: &[Document]| {
        let digests = Vec::from_iter(documents.iter().map(Digest::of));
        let mut part = (Vec::new(), Vec::new());
        sampler.sample_each(documents, |source, sample| {
            part.0.push(digests[source]);
            part.1.push(sample);
            Ok(())
        })?;
        Result::<_>::Ok(part)
    };
    let (parts, sources) = match protocol {
        Protocol::Grouped => {
            missing.take(documents, given.training(groups), &mut given.parts, seed)?;
            let [train, development, test] = gather(with_groups(documents), &given.parts);
            ([sampled(&train)?, sampled(&development)?, sampled(&test)?], Some(train))
        }
        Protocol::Paper => {
            let [train, development, test] = gather(documents.to_vec(), &given.parts);
            let (digests, samples) = sampled(&train)?;
            let mut places = vec![Some(Part::Train); samples.len()];
            missing.take(&samples, named_groups(&samples), &mut places, seed)?;
            let mut parts = [Default::default(), sampled(&development)?, sampled(&test)?];
            for ((part, digests), samples) in
                parts.iter_mut().zip(gather(digests, &places)).zip(gather(samples, &places))
            {
                part.0.extend(digests);
                part.1.extend(samples);
            }
            (parts, None)
        }
    };
    let [(train_digests, train), (development_digests, development), (test_digests, test)] = parts;
    let digests = [train_digests, development_digests, test_digests];

    notes.extend(sampler.notes());
    if let Some(class) = only_class(&train) {
        let reasons: String = notes.iter().map(|note| format!("; {note}")).collect();
        return Err(Error::Data(format!("every training sample is {class}, but training needs both classes{reasons}")));
    }
    for (name, part) in [("development", &development), ("test", &test)] {
        notes.extend(only_class(part).map(|class| format!("every {name} sample is {class}, so that part has no AUC")));
    }
    let is_loose = |sample: &&Document| sample.label.is_some() && sample.group.is_none() && !is_ecpe_sample(sample);
    let loose = documents.iter().filter(is_loose).count();
    if protocol == Protocol::Grouped && loose > 0 {
        notes.push(format!("{loose} finished samples have no `group`; give variants of one document the same one"));
    }
    Ok(Split { train, development, test, digests, notes, splitting, sources, is_balanced: false })
}

fn only_class(samples: &[Document]) -> Option<&'static str> {
    match samples.iter().filter(|sample| sample.label == Some(true)).count() {
        _ if samples.is_empty() => None,
        0 => Some("not causal (label 0)"),
        causal if causal == samples.len() => Some("causal (label 1)"),
        _ => None,
    }
}

/// The parts that are to come out of the training documents.
#[derive(Clone, Copy)]
struct Missing {
    /// The fold to test on.
    fold: Option<usize>,
    development: bool,
}

impl Missing {
    /// Moves whole groups of training documents to those parts.
    fn take(
        self,
        documents: &[Document],
        mut groups: Vec<Vec<usize>>,
        places: &mut [Option<Part>],
        seed: u64,
    ) -> Result<()> {
        let (needed, purpose) = match self.fold {
            Some(_) => (FOLDS, format!("{FOLDS} folds need")),
            None => (1 + usize::from(self.development), "training and development need".into()),
        };
        if groups.len() < needed {
            return Err(Error::Data(format!(
                "too little data: {purpose} at least {needed} groups, but there are {} \
                 (documents with the same `group` or the same text count as one)",
                groups.len()
            )));
        }
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        // Stream 0 is the sampler's.
        random.set_stream(1);
        groups.shuffle(&mut random);
        // Dealing one kind after another spreads each over the parts, which gives a small file both classes in each.
        let kind = |group: &[usize]| {
            let document = &documents[group[0]];
            document.label.ok_or_else(|| document.category())
        };
        groups.sort_by_cached_key(|group| kind(group));

        let mut sizes = [0; FOLDS];
        let (test, rest): (Vec<_>, Vec<_>) = groups.into_iter().partition(|group| {
            let smallest = (0..FOLDS).min_by_key(|&fold| sizes[fold]).unwrap_or(0);
            sizes[smallest] += group.len();
            Some(smallest) == self.fold
        });
        test.iter().flatten().for_each(|&index| places[index] = Some(Part::Test));
        if !self.development {
            return Ok(());
        }
        let (mut dealt, mut taken) = (0, 0);
        let (mut development, mut train): (Vec<_>, Vec<_>) = rest.into_iter().partition(|group| {
            dealt += group.len();
            let nears_a_tenth = 10 * taken + 5 * group.len() <= dealt;
            taken += if nears_a_tenth { group.len() } else { 0 };
            nears_a_tenth
        });
        // A lone document has no donors, and so no negatives.
        while development.is_empty() || (development.len() < 2 && train.len() > 4) {
            let present = development.first().map(|group| kind(group));
            let cost = |&index: &usize| (train[index].len(), Some(kind(&train[index])) == present);
            let Some(index) = (0..train.len()).min_by_key(cost) else { break };
            development.push(train.remove(index));
        }
        development.iter().flatten().for_each(|&index| places[index] = Some(Part::Development));
        Ok(())
    }
}

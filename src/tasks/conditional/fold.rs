//! One fold's data, split and encoded. Models that read it alike can share it.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

use super::data::{Document, Encoded, Kind, Protocol, Split, Splitting, Vocabulary, WordVectors, read_vectors, split};
use super::metrics::baselines;
use super::settings::Plan;
use super::{ClauseEncoder, Conditional, Context, LSTM, LossSettings, ModelSettings, Reader, Sampling, Settings, init};
use crate::engine::nn::Transformer;
use crate::run::splits::encode_splits;
use crate::run::start::{Pretrained, account_for_seen};
use crate::run::{Seen, Trained, TrainingSettings};
use crate::{Error, Result};

/// Fresh samples are drawn ahead for up to this many epochs, and later ones take them in turn.
const MAX_ROUNDS: usize = 10;
/// Frozen vectors keep this many of their file's first words beyond the data's own, for the documents to come.
const EXTRA_WORDS: usize = 100_000;

/// Where the encoder's first weights come from.
pub(crate) enum Start {
    /// The first rows of the embedding.
    Vectors(Vec<f32>),
    Pretrained(Box<Pretrained>),
}

/// How a run starts, apart from its settings.
pub(crate) struct Source {
    /// The model of `--init`.
    pub init: Option<Arc<Trained>>,
    /// Whether a pretrained encoder's weights are left random, which serves for timing.
    pub seeded: bool,
    /// Whether the samples and the order of the words are those of a checkpoint of format 1.
    pub legacy: bool,
    /// Whether untrained markers start as brackets.
    pub bracket_markers: bool,
}

impl Source {
    /// The model of `--init`, if it is a conditional one.
    pub fn same_task(&self) -> Option<(&Trained, &Conditional)> {
        let trained = self.init.as_deref()?;
        Some((trained, trained.of()?))
    }
}

pub(crate) struct Fold {
    made_for: Settings,
    pub(crate) split: Split,
    pub(crate) reader: Reader,
    pub(crate) start: Start,
    /// The encoder, with the sizes that the data or the checkpoint gives it.
    pub(crate) encoder: ClauseEncoder,
    /// The training, development and test data.
    pub(crate) encoded: [Encoded; 3],
    pub(crate) rounds: usize,
    pub(crate) notes: Vec<String>,
    pub(crate) seen: Seen,
    baselines: OnceLock<Value>,
}

/// The settings without those that are known to leave a fold as it is.
fn for_data(settings: &Settings) -> Settings {
    let ModelSettings { mask, aggregate, hidden, heads, dropout, .. } = ModelSettings::default();
    let context = Some(settings.model.context()).filter(|&context| context == Context::Joint);
    let model = ModelSettings { context, mask, aggregate, hidden, heads, dropout, ..settings.model.clone() };
    let training = TrainingSettings {
        optimizer: None,
        learning_rate: None,
        warmup: None,
        schedule: None,
        clip: None,
        weight_decay: None,
        ..settings.training.clone()
    };
    Settings { model, training, objective: LossSettings::default(), ..settings.clone() }
}

impl Fold {
    pub(crate) fn new(documents: &[Document], settings: &Settings, plan: &Plan, source: &Source) -> Result<Self> {
        let (recipe, mut config) = (plan.recipe, plan.config.clone());
        let Sampling { protocol, fold, variants, .. } = settings.sampling;
        let (with_test, legacy) = (!settings.training.no_test, source.legacy);
        let mut split = split(documents, Splitting { protocol, fold, variants, seed: recipe.seed, with_test, legacy })?;
        if plan.balanced_samples {
            split.balance();
        }
        let mut notes = std::mem::take(&mut split.notes);
        if protocol == Protocol::Paper
            && documents.iter().any(|document| document.label.is_some() && document.group.is_some())
        {
            notes.push(
                "samples that share a `group` stay in one fold, so these are split as under `--protocol grouped`"
                    .into(),
            );
        }

        let (reader, start) = match &mut config.encoder {
            ClauseEncoder::Words(words) if settings.model.encoder == LSTM => {
                // Under `grouped`, a variant has no clause that the originals beside it lack.
                let is_original = |sample: &&Document| sample.sampled.is_none_or(|(kind, _)| kind == Kind::Original);
                let train = split.train.iter().filter(|it| legacy || protocol == Protocol::Paper || is_original(it));
                let train = Vec::from_iter(train);
                let mut vectors = word_vectors(&settings.model, words.embedding_size, documents, &train, legacy)?;
                if let Some((trained, Conditional { saved, reader })) = source.same_task() {
                    let was_frozen = matches!(saved.model.encoder, ClauseEncoder::Words(old) if old.frozen_embedding);
                    if was_frozen && settings.model.vectors.is_none() {
                        (words.frozen_embedding, vectors.vocabulary) = (true, Vocabulary::from_words([]));
                    }
                    vectors = init::word_vectors(trained, reader, vectors)?;
                }
                (words.vocabulary_size, words.embedding_size) = (vectors.vocabulary.len(), vectors.width);
                notes.extend(vectors.notes);
                (Reader::Words(vectors.vocabulary), Start::Vectors(vectors.values))
            }
            _ => {
                let mut pretrained = match &source.init {
                    Some(trained) => Pretrained::of_trained(trained),
                    None => Pretrained::open(&settings.model.encoder, source.seeded),
                }?;
                let mut encoder = pretrained.config.clone();
                let reader = Reader::for_encoder(pretrained.tokenizer.clone(), &mut encoder, &config)?;
                if let (Reader::Tokens { marks: Some(marks), .. }, true) = (&reader, source.bracket_markers) {
                    pretrained.start_as_brackets([(marks.cause, '['), (marks.emotion, '{')])?;
                }
                config.encoder = ClauseEncoder::Pretrained(Transformer { encoder, freeze: settings.training.freeze });
                config.validate()?;
                notes.extend_from_slice(&pretrained.notes);
                (reader, Start::Pretrained(pretrained.into()))
            }
        };
        let folder = start.pretrained().map(|pretrained| &*pretrained.folder).or(settings.training.init.as_deref());
        let seen = account_for_seen(folder, &split.digests, &mut split.test, &mut notes)?;
        reader.check_fit(documents)?;
        let steps_per_epoch = split.train.len().div_ceil(recipe.batch_size);
        let epochs = recipe.epochs.min(recipe.max_steps.map_or(usize::MAX, |steps| steps.div_ceil(steps_per_epoch)));
        let rounds = if plan.fresh_samples { epochs.clamp(1, MAX_ROUNDS) } else { 1 };
        let mut drawn = Cow::Borrowed(&split.train);
        for round in 1..rounds {
            drawn.to_mut().extend(split.redraw(round)?);
        }
        let encoded = encode_splits([&drawn, &split.development, &split.test], &mut notes, |part| reader.encode(part))?;
        let (made_for, encoder, baselines) = (for_data(settings), config.encoder, OnceLock::new());
        Ok(Self { made_for, split, reader, start, encoder, encoded, rounds, notes, seen, baselines })
    }

    pub(crate) fn serves(&self, settings: &Settings) -> bool {
        self.made_for == for_data(settings)
    }

    pub(crate) fn baselines(&self) -> Value {
        let Split { train, development, test, .. } = &self.split;
        self.baselines.get_or_init(|| json!(baselines(Some(&[train, development]), test))).clone()
    }
}

/// Learned vectors serve the training words, and frozen ones every word that has one. Tuned ones serve the training
/// words, with or without one, since the penalty on the parameters would shrink any other word's vector to nothing.
fn word_vectors(
    settings: &ModelSettings,
    width: usize,
    documents: &[Document],
    train: &[&Document],
    legacy: bool,
) -> Result<WordVectors> {
    let words_of = |documents: &[&Document]| match legacy {
        true => Vocabulary::in_text_order(documents.iter().copied()),
        false => Vocabulary::from_documents(documents.iter().copied()),
    };
    let Some(path) = &settings.vectors else {
        return Ok(WordVectors {
            vocabulary: words_of(train)?,
            width,
            values: Vec::new(),
            notes: Vec::new(),
            lower_case_rows: 0,
        });
    };
    let (served, extra) =
        if settings.tune_vectors { (train, 0) } else { (&Vec::from_iter(documents)[..], EXTRA_WORDS) };
    let wanted = words_of(served)?;
    let mut vectors = read_vectors(path, settings.vectors_encoding.unwrap_or_default(), &wanted, extra)?;
    if legacy {
        vectors.keep_case();
    }
    if let Some(size) = settings.embedding_size.filter(|&size| size != vectors.width) {
        return Err(Error::file(
            path,
            format!("the vectors are {} wide, but `--embedding-size` is {size}", vectors.width),
        ));
    }
    if settings.tune_vectors {
        let unserved = wanted.words().iter().filter(|word| vectors.vocabulary.id(word) == 0);
        vectors.vocabulary = Vocabulary::from_words(vectors.vocabulary.words().iter().chain(unserved).cloned());
    }
    Ok(vectors)
}

impl Start {
    pub fn pretrained(&self) -> Option<&Pretrained> {
        if let Self::Pretrained(pretrained) = self { Some(pretrained) } else { None }
    }
}

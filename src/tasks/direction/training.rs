//! Trains a direction model: from relations and settings to marked sequences and a network, and then to its scores and files.

use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

use super::crest::{self, Prediction, Relation, Split, Splitting, THRESHOLD, Target, split, verdict};
use super::settings::MAX_LENGTH;
use super::{Direction, Example, Marker, Net, Settings, display, metrics, saved};
use crate::Result;
use crate::engine::nn::{Tensor, Transformer};
use crate::run::options::to_options;
use crate::run::splits::encode_splits;
use crate::run::start::{Pretrained, account_for_seen, init_note};
use crate::run::{
    BRACKET_MARKERS, Digest, Fingerprint, InputPaths, Outcome, Preparation, Prepared, Recipe, Schedule, Scores, Trained,
};
use crate::tasks::open_init;
use crate::text::Id;

/// What a direction run keeps besides its token ids.
pub struct State {
    settings: Settings,
    model: Transformer,
    split: Split,
    marker: Marker,
    pretrained: Pretrained,
    /// The model whose classifier this one starts from.
    head: Option<Arc<Trained>>,
}

pub(super) fn prepare(relations: &[Relation], settings: &Settings, how: &Preparation) -> Result<Prepared<Direction>> {
    let (recipe, mut inputs, Preparation { seeded, legacy, .. }) =
        (settings.recipe()?, InputPaths::default(), how.clone());
    inputs.add_data(relations);
    let splitting = Splitting { by: settings.split, seed: recipe.seed, with_test: !settings.training.no_test, legacy };
    let mut split = split(relations.to_vec(), settings.target, splitting)?;
    let init = open_init(settings.training.init.as_deref())?;
    let mut pretrained =
        init.as_ref().map_or_else(|| Pretrained::open(&settings.encoder, seeded), Pretrained::of_trained)?;
    inputs.add(InputPaths::MODEL, [&pretrained.folder]);
    let mut notes = [std::mem::take(&mut split.notes), pretrained.notes.clone()].concat();
    let same_task = init.as_ref().and_then(|trained| {
        let saved = &trained.of::<Direction>()?.saved;
        (saved.target == settings.target).then(|| (trained.clone(), saved.window))
    });
    let (head, window) = same_task.unzip();
    let family = pretrained.config.family.spec();
    if init.is_some() {
        notes.push(init_note(head.is_some(), !settings.encoder.is_empty()));
    } else if !seeded && family.head.pooler.starts_with(family.prefix) && !pretrained.has_pooler() {
        notes.push("the checkpoint has no pooler, so a new one is trained".into());
    }
    let digests =
        [&split.train, &split.development, &split.test].map(|part| Vec::from_iter(part.iter().map(Digest::of)));
    let seen = account_for_seen(Some(&pretrained.folder), &digests, &mut split.test, &mut notes)?;

    let mut model = Transformer { encoder: pretrained.config.clone(), freeze: settings.training.freeze };
    let window = settings.max_length.or(window).unwrap_or(MAX_LENGTH.min(model.encoder.longest_sequence()));
    let marker = Marker::new(pretrained.tokenizer.clone(), &mut model.encoder, settings.target, window)?;
    marker.check_fit(&split.train)?;
    let bracket_markers = !how.began_without(BRACKET_MARKERS);
    if bracket_markers {
        pretrained.start_as_brackets(marker.specials.markers.into_iter().zip(['[', ']', '{', '}']))?;
    }
    let [train, development, test] =
        encode_splits([&split.train, &split.development, &split.test], &mut notes, |part| marker.encode(part))?;
    let ids = |examples: &Vec<Example>| Vec::from_iter(examples.iter().flat_map(|example| &example.ids).copied());
    let (tokens, options) = ([&train, &development, &test].map(ids), to_options(settings));
    let rows = if legacy { &without_ids(relations) } else { relations };
    let fingerprint = Fingerprint::new(options, rows, tokens.each_ref().map(Vec::as_slice), legacy)?;
    let resolved = json!({"max-length": window, "encoder": pretrained.name, BRACKET_MARKERS: bracket_markers});
    let module = Net::new(&model)?;
    Ok(Prepared {
        schedule: Schedule::new(train.len(), recipe.batch_size, recipe.seed),
        variant: module.variant_name(),
        module,
        held_out: [development.len(), test.len()],
        recipe,
        train,
        development,
        test,
        notes,
        inputs,
        seen,
        encoder_config: Some(pretrained.raw_config.clone()),
        fingerprint: fingerprint.with(recipe.options()).with(resolved),
        state: State { settings: settings.clone(), model, split, marker, pretrained, head },
    })
}

/// The rows as they were read before a row's `id` was, which is how a fingerprint of format 1 has them.
pub fn without_ids(relations: &[Relation]) -> Vec<Relation> {
    let without_id = |row: &Relation| {
        let line = row.origin.as_ref().filter(|_| row.id.as_ref() == Some(&row.original_id)).map(|it| it.line.into());
        Relation { id: None, original_id: line.unwrap_or_else(|| row.original_id.clone()), ..row.clone() }
    };
    relations.iter().map(without_id).collect()
}

/// A test row's answer, without its text. For direction, the label and the probability are those of direction 1.
#[derive(Serialize)]
struct TestLine<'a> {
    id: &'a Id,
    label: u8,
    answer: u8,
    probability: f64,
    threshold: f64,
    /// The metrics' class 1 is that the later span is the cause, which is direction 1 only where this is true.
    span1_first: bool,
}

impl<'a> TestLine<'a> {
    fn new(row: &'a Relation, target: Target, probability: f64) -> Self {
        let (label, answer, probability) = match Prediction::new(row, target, probability) {
            Prediction::Direction { direction, probability, .. } => {
                (row.direction == Some(crest::Direction::Backward), direction.into(), probability)
            }
            Prediction::Causal { label, probability, .. } => (row.label == Some(true), label, probability),
        };
        let (id, span1_first) = (row.id.as_ref().unwrap_or(&row.original_id), row.span1_is_earlier());
        Self { id, label: label.into(), answer, probability, threshold: THRESHOLD, span1_first }
    }
}

impl State {
    pub(super) fn load(&self, tensor: &Tensor, values: &mut [f32]) -> Result<bool> {
        let prefix = self.model.encoder.family.spec().prefix;
        match self.head.as_ref().filter(|_| !tensor.name.starts_with(prefix)) {
            Some(trained) => trained.read(&tensor.name, &tensor.shape, values).map(|()| true),
            None => self.pretrained.load(prefix, tensor, values),
        }
    }

    pub(super) fn score(&self, probabilities: &[f64]) -> Scores {
        metrics::score(&self.split.development, self.marker.target, probabilities)
    }

    pub(super) fn test(&self, probabilities: &[f64]) -> Outcome {
        let (test, target) = (&self.split.test, self.marker.target);
        let comparisons = [
            ("baselines", json!(metrics::baselines(test, target))),
            ("errors", json!(metrics::errors(test, target, probabilities))),
        ];
        let classes = probabilities.iter().map(|&probability| verdict(probability));
        let examples = display::examples(&self.settings.encoder, target, test, probabilities);
        let lines = test.iter().zip(probabilities).map(|(row, &probability)| TestLine::new(row, target, probability));
        Outcome::new(metrics::score(test, target, probabilities), comparisons, classes, examples)
            .with_predictions(lines)
    }

    pub(super) fn save(&self, folder: &Path, recipe: Recipe) -> Result<()> {
        let training = json!({"encoder": self.pretrained.name, "split": self.settings.split, "recipe": recipe});
        saved::save(folder, &self.model, &self.marker, self.pretrained.config_to_save(), training)
    }
}

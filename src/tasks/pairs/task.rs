//! The pairs task, as the run sees it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::decode::Thresholds;
use super::encode::MOST_CATEGORIES;
use super::metrics::{self, FALSE_ALARM_RATE};
use super::{Pair, Prediction, Story, display, encode, read};
use crate::engine::backend::Backend;
use crate::engine::gradcheck::{Method, TensorCheck};
use crate::engine::nn::Tensor;
use crate::engine::{OptimizerKind, OptimizerSettings};
use crate::run::folder::CONFIG;
use crate::run::options::to_options;
use crate::run::settings::Defaults;
use crate::run::start::SavedEncoder;
use crate::run::{
    Encoded, Evaluation, Evaluator, Explanation, Input, Options, Outcome, Predict, Predictor, Preparation, Prepared,
    Recipe, Scores, Task, TrainingSettings,
};
use crate::tasks::extraction::{self, Extraction, Net, Output, Reader, Settings, State, Windows, best_threshold};
use crate::text::{Encoding, Id, Origin, Part, Rows, Stored, input};
use crate::{Error, Result};

/// A threshold loses merit for giving a pair to more than this share of the stretches without an emotion.
const BEARABLE_ALARMS: f64 = 0.08;
/// The F1 that is worth giving up for each such share.
const ALARM_PRICE: f64 = 3.0;

/// The pairs task. A value is a trained model without its weights.
pub struct Pairs {
    pub(super) reader: Reader,
    pub(super) saved: Saved,
}

/// The task's own part of `config.json`.
#[derive(Serialize, Deserialize)]
pub(super) struct Saved {
    /// The kinds of emotion, in the order of their tags.
    pub categories: Vec<String>,
    pub thresholds: Thresholds,
}

impl Extraction for Pairs {
    const DEFAULTS: Defaults = Defaults {
        epochs: 3,
        batch_size: 4,
        optimizer: OptimizerSettings {
            learning_rate: 3e-5,
            head_rate_multiplier: 33.0,
            ..OptimizerSettings::default_for(OptimizerKind::Adamw)
        },
        is_pretrained: true,
    };

    const ROUNDS: usize = 10;

    fn keep_usable(rows: &mut Vec<Story>) -> Result<Vec<String>> {
        let total = rows.len();
        rows.retain(|row| row.pairs.is_some());
        match total - rows.len() {
            _ if rows.is_empty() => Err(Error::Data(format!("none of the {total} stories has `pairs`"))),
            0 => Ok(Vec::new()),
            count => {
                Ok(vec![format!("left out {count} of {total} stories, which have no `pairs` or are negative samples")])
            }
        }
    }

    fn ties(row: &Story) -> Vec<&str> {
        Vec::from_iter(row.group.as_deref())
    }

    fn untrained(reader: Reader, train: &[Story], init: Option<&Self>, notes: &mut Vec<String>) -> Result<Self> {
        if train.iter().all(|row| row.labelled().is_empty()) {
            return Err(Error::Data("no training story has an emotion with a cause, which training needs".into()));
        }
        let mut counts = BTreeMap::<String, usize>::new();
        train
            .iter()
            .flat_map(Story::labelled)
            .flat_map(Pair::categories)
            .for_each(|name| *counts.entry(name).or_default() += 1);
        let mut found = Vec::from_iter(counts.keys());
        found.sort_by_key(|&name| Reverse(counts[name]));
        let (categories, why) = match init {
            Some(init) => (init.saved.categories.clone(), "the model of `--init` lacks them".into()),
            None => (
                found.iter().take(MOST_CATEGORIES).copied().cloned().collect(),
                format!("only the {MOST_CATEGORIES} commonest are"),
            ),
        };
        if let count @ 1.. = found.iter().filter(|name| !categories.contains(name)).count() {
            notes.push(format!("{count} emotion categories are not learned: {why}"));
        }
        Ok(Self { reader, saved: Saved { categories, thresholds: Thresholds::default() } })
    }

    fn reader(&self) -> &Reader {
        &self.reader
    }

    fn lessons(&self, train: &[Story], seed: u64, rounds: usize, notes: &mut Vec<String>) -> Result<Windows> {
        self.encode_labelled(train, seed, rounds, notes)
    }
}

/// The network's outputs for labelled stories and for their stretches without an emotion, to be read at any thresholds.
struct Trial<'a> {
    categories: &'a [String],
    stories: &'a [Story],
    stretches: Vec<Story>,
    /// The stories' first, and then the stretches'.
    outputs: [(Windows, Vec<Output>); 2],
}

impl<'a> Trial<'a> {
    fn new(
        task: &'a Pairs,
        stories: &'a [Story],
        mut run: impl FnMut(&[Story]) -> Result<(Windows, Vec<Output>)>,
    ) -> Result<Self> {
        let stretches = metrics::emotion_free(stories);
        Ok(Self { categories: &task.saved.categories, stories, outputs: [run(stories)?, run(&stretches)?], stretches })
    }

    fn score(&self, thresholds: Thresholds) -> (Scores, Vec<Prediction>) {
        let decide =
            |stories, (data, outputs): &(_, Vec<_>)| thresholds.decide(self.categories, stories, data, outputs);
        let (answers, alarms) = (decide(self.stories, &self.outputs[0]), decide(&self.stretches, &self.outputs[1]));
        let mut scores = metrics::score(self.stories, &answers);
        scores.other.insert(FALSE_ALARM_RATE.into(), metrics::false_alarm_rate(&alarms));
        (scores, answers)
    }

    fn best_thresholds(&self) -> Thresholds {
        let merit = |thresholds| {
            let (scores, _) = self.score(thresholds);
            scores.f1 - ALARM_PRICE * (scores.other[FALSE_ALARM_RATE].unwrap_or(0.0) - BEARABLE_ALARMS).max(0.0)
        };
        let mut best = Thresholds { further_emotion: 0.5, ..Thresholds::default() };
        best.emotion = best_threshold(|emotion| merit(Thresholds { emotion, ..best }));
        best.further_emotion = best_threshold(|further_emotion| merit(Thresholds { further_emotion, ..best }));
        best.cause = best_threshold(|cause| merit(Thresholds { cause, ..best }));
        best
    }
}

impl Task for Pairs {
    const NAME: &str = "pairs";
    const ABOUT: &str = "Which clauses of this text express an emotion, and which cause it?";

    type Input = Story;
    type Settings = Settings;
    type Module = Net;
    type Data = Windows;
    type State = State<Self>;

    fn open(folder: &Stored) -> Result<Self> {
        let (reader, saved) = Reader::open::<Saved>(folder, Self::NAME)?;
        if saved.categories.len() > MOST_CATEGORIES {
            return Err(Error::file(
                &folder.join(CONFIG),
                format!("a model has at most {MOST_CATEGORIES} `categories`"),
            ));
        }
        Ok(Self { reader, saved })
    }

    fn module(&self) -> Result<Net> {
        Net::new(&self.reader.model, encode::shape(self.saved.categories.len()))
    }

    fn encoder(&self) -> Option<SavedEncoder> {
        Some(self.reader.saved_encoder())
    }

    fn encode(&self, stories: &[Story]) -> Result<Encoded<Windows>> {
        self.encode_texts(stories)
    }

    fn decode(&self, stories: &[Story], data: &Windows, outputs: Vec<Output>) -> Vec<Prediction> {
        self.saved.thresholds.decide(&self.saved.categories, stories, data, &outputs)
    }

    fn explain(_: &Story, prediction: &Prediction) -> Explanation {
        display::explain(prediction)
    }

    fn evaluate(model: &Predictor<Self>, mut rows: Vec<Story>, evaluator: &mut Evaluator) -> Result<Evaluation> {
        let (seen, left_out) = extraction::keep_scorable(model, &mut rows, evaluator)?;
        let run = |stories: &[Story]| {
            let data = model.encode(stories)?.data;
            model.outputs(&data).map(|outputs| (data, outputs))
        };
        let (scores, _) = Trial::new(&model.task, &rows, run)?.score(model.task.saved.thresholds);
        let comparisons = to_options(&json!({"baselines": metrics::baselines(&rows)}));
        Ok(Evaluation { scores, samples: rows.len(), seen, left_out, comparisons })
    }

    fn training(settings: &Settings) -> &TrainingSettings {
        &settings.training
    }

    fn resolve(settings: &Settings) -> Result<Options> {
        settings.recipe(Self::DEFAULTS).map(Recipe::options)
    }

    fn presets() -> Vec<(&'static str, Settings)> {
        vec![(Self::NAME, Settings::new("MODEL"))]
    }

    fn variant(settings: &Settings) -> String {
        settings.variant()
    }

    fn prepare(stories: &[Story], settings: &Settings, how: &mut Preparation) -> Result<Prepared<Self>> {
        extraction::prepare(stories, settings, how)
    }

    fn load(state: &State<Self>, tensor: &Tensor, values: &mut [f32]) -> Result<bool> {
        state.load(tensor, values)
    }

    fn score(State { task, development, development_windows, .. }: &State<Self>, outputs: Vec<Output>) -> Scores {
        metrics::score(development, &task.decode(development, development_windows, outputs))
    }

    fn merit(scores: &Scores) -> Option<f64> {
        Some(scores.f1)
    }

    fn test(prepared: &Prepared<Self>, predict: &mut Predict<Self>) -> Result<Outcome> {
        let State { task, development, test, .. } = &prepared.state;
        let mut run = |stories: &[Story]| {
            let data = task.encode(stories)?.data;
            predict(&data).map(|outputs| (data, outputs))
        };
        let thresholds = Trial::new(task, development, &mut run)?.best_thresholds();
        let (scores, answers) = Trial::new(task, test, run)?.score(thresholds);
        let (baselines, examples) = (json!(metrics::baselines(test)), display::examples(test, &answers, thresholds));
        // Every story of a corpus may have a pair, so only finding none at all is worth a note.
        let mut outcome = Outcome::new(scores, [("baselines", baselines)], answers.first().map(|_| true), examples);
        if !answers.is_empty() && answers.iter().all(|answer| answer.pairs.is_empty()) {
            outcome.notes.push("the model finds no pair in any test story".into());
        }
        outcome.comparisons.insert("thresholds".into(), json!(thresholds));
        let line = |(story, answer): (&Story, &Prediction)| json!({"id": story.id, "label": story.pairs, "answer": answer.pairs});
        Ok(outcome.with_predictions(test.iter().zip(&answers).map(line)))
    }

    fn save(state: &State<Self>, folder: &Path, recipe: Recipe, outcome: &Outcome) -> Result<()> {
        let categories = state.task.saved.categories.clone();
        state.save(folder, recipe, Saved { categories, thresholds: extraction::thresholds_of(outcome) })
    }

    fn tiny_variants() -> Vec<(String, Net)> {
        vec![("PAIRS".into(), Net::tiny(encode::shape(2)))]
    }

    fn check_gradients<B: Backend>(net: &Net, backend: &B, method: Method) -> Result<Vec<TensorCheck>> {
        net.check_gradients(backend, method)
    }
}

impl Input for Story {
    type Prediction = Prediction;
    type Task = Pairs;
    const PLURAL: &str = "stories";

    fn load(source: &Path, encoding: Encoding) -> Result<(Vec<Self>, Vec<String>)> {
        read::load(source, encoding)
    }

    fn stream(source: &Path, encoding: Encoding) -> Result<Rows<Self>> {
        read::stream(source, encoding, None)
    }

    fn stream_column(source: &Path, encoding: Encoding, column: &str) -> Result<Rows<Self>> {
        read::stream(source, encoding, Some(column))
    }

    fn stream_bytes(content: &[u8]) -> Result<Rows<Self>> {
        read::texts(input::Input::in_memory(content)?)
    }

    fn validate(&self) -> Result<()> {
        self.check().map_err(|cause| self.error(cause))
    }

    fn error(&self, cause: String) -> Error {
        self.error(cause)
    }

    fn place(&self) -> (Option<&Origin>, &Id) {
        (self.origin.as_ref(), &self.id)
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        self.clauses.iter().map(|clause| &**clause)
    }

    fn split(&self) -> Option<Part> {
        self.split
    }

    fn assign(&mut self, split: Part) {
        self.split = Some(split);
    }
}

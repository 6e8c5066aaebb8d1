//! The spans task, as the run sees it.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::decode::Thresholds;
use super::metrics::{self, SPAN_F1, WORD_F1};
use super::{Passage, Prediction, display, encode, read};
use crate::engine::backend::Backend;
use crate::engine::gradcheck::{Method, TensorCheck};
use crate::engine::nn::Tensor;
use crate::engine::{OptimizerKind, OptimizerSettings};
use crate::run::options::to_options;
use crate::run::settings::Defaults;
use crate::run::start::SavedEncoder;
use crate::run::{
    Encoded, Evaluation, Evaluator, Explanation, Input, Options, Outcome, Predict, Predictor, Preparation, Prepared,
    Recipe, Scores, Task, TrainingSettings,
};
use crate::tasks::extraction::{self, Extraction, Net, Output, Reader, Settings, State, Windows};
use crate::text::boundaries::sentences;
use crate::text::{Encoding, Id, Origin, Part, Rows, Stored, input};
use crate::{Error, Result};

/// Texts may share a shorter sentence, such as "Thank you.", by chance.
const TELLING_BYTES: usize = 30;

/// The spans task. A value is a trained model without its weights.
pub struct Spans {
    pub(super) reader: Reader,
    pub(super) saved: Saved,
}

/// The task's own part of `config.json`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Saved {
    /// Whether each sentence is read alone.
    pub by_sentence: bool,
    pub thresholds: Thresholds,
}

impl Extraction for Spans {
    const DEFAULTS: Defaults = Defaults {
        epochs: 5,
        batch_size: 16,
        optimizer: OptimizerSettings { learning_rate: 5e-5, ..OptimizerSettings::default_for(OptimizerKind::Adamw) },
        is_pretrained: true,
    };

    fn keep_usable(rows: &mut Vec<Passage>) -> Result<Vec<String>> {
        let total = rows.len();
        rows.retain(|row| row.causal.is_some());
        match total - rows.len() {
            _ if rows.is_empty() => Err(Error::Data(format!("none of the {total} texts says whether it is `causal`"))),
            0 => Ok(Vec::new()),
            count => Ok(vec![format!("left out {count} of {total} texts, which do not say whether they are `causal`")]),
        }
    }

    fn ties(row: &Passage) -> Vec<&str> {
        sentences(&row.text).into_iter().filter(|it| it.len() >= TELLING_BYTES).map(|it| &row.text[it]).collect()
    }

    fn untrained(reader: Reader, train: &[Passage], _: Option<&Self>, notes: &mut Vec<String>) -> Result<Self> {
        if train.iter().all(|row| row.relations.is_empty()) {
            return Err(Error::Data(
                "no training text has its cause and its effect marked, which training needs".into(),
            ));
        }
        if train.iter().all(|row| row.causal == Some(true)) {
            notes.push(
                "every training text states a cause, so the model will find one in any text: add some that do not"
                    .into(),
            );
        }
        let by_sentence = encode::suits_sentences(train);
        if !by_sentence {
            notes.push("over a tenth of the relations span sentences, so the model reads sentences together".into());
        }
        Ok(Self { reader, saved: Saved { by_sentence, thresholds: Thresholds::default() } })
    }

    fn reader(&self) -> &Reader {
        &self.reader
    }

    fn lessons(&self, train: &[Passage], _seed: u64, _rounds: usize, notes: &mut Vec<String>) -> Result<Windows> {
        self.encode_labelled(train, notes)
    }
}

fn span_merit(scores: &Scores) -> f64 {
    [WORD_F1, SPAN_F1].iter().filter_map(|&name| *scores.other.get(name)?).sum()
}

impl Task for Spans {
    const NAME: &str = "spans";
    const ABOUT: &str = "Does this text state a cause, and where are the cause and the effect?";

    type Input = Passage;
    type Settings = Settings;
    type Module = Net;
    type Data = Windows;
    type State = State<Self>;

    fn open(folder: &Stored) -> Result<Self> {
        Reader::open(folder, Self::NAME).map(|(reader, saved)| Self { reader, saved })
    }

    fn module(&self) -> Result<Net> {
        Net::new(&self.reader.model, encode::shape())
    }

    fn encoder(&self) -> Option<SavedEncoder> {
        Some(self.reader.saved_encoder())
    }

    fn encode(&self, passages: &[Passage]) -> Result<Encoded<Windows>> {
        self.encode_texts(passages)
    }

    fn decode(&self, passages: &[Passage], data: &Windows, outputs: Vec<Output>) -> Vec<Prediction> {
        self.saved.thresholds.decide(passages, data, &outputs).into_iter().map(Prediction::shown).collect()
    }

    fn explain(_: &Passage, prediction: &Prediction) -> Explanation {
        display::explain(prediction)
    }

    fn evaluate(model: &Predictor<Self>, mut rows: Vec<Passage>, evaluator: &mut Evaluator) -> Result<Evaluation> {
        let (seen, left_out) = extraction::keep_scorable(model, &mut rows, evaluator)?;
        let data = model.encode(&rows)?.data;
        let scores = metrics::score(&rows, &model.task.saved.thresholds.decide(&rows, &data, &model.outputs(&data)?));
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

    fn prepare(passages: &[Passage], settings: &Settings, how: &mut Preparation) -> Result<Prepared<Self>> {
        extraction::prepare(passages, settings, how)
    }

    fn load(state: &State<Self>, tensor: &Tensor, values: &mut [f32]) -> Result<bool> {
        state.load(tensor, values)
    }

    fn score(State { development, development_windows, .. }: &State<Self>, outputs: Vec<Output>) -> Scores {
        metrics::score(development, &Thresholds::default().decide(development, development_windows, &outputs))
    }

    fn merit(scores: &Scores) -> Option<f64> {
        Some(scores.f1 + span_merit(scores))
    }

    fn test(prepared: &Prepared<Self>, predict: &mut Predict<Self>) -> Result<Outcome> {
        let (State { development, test, .. }, outputs) = (&prepared.state, predict(&prepared.development)?);
        let with = |relation| Thresholds { relation, ..Thresholds::default() };
        let thresholds = with(extraction::best_threshold(|relation| {
            span_merit(&metrics::score(
                development,
                &with(relation).decide(development, &prepared.development, &outputs),
            ))
        }));
        let answers = thresholds.decide(test, &prepared.test, &predict(&prepared.test)?);
        let (scores, baselines) = (metrics::score(test, &answers), json!(metrics::baselines(test)));
        let answers = Vec::from_iter(answers.into_iter().map(Prediction::shown));
        let (classes, examples) = (answers.iter().map(|answer| answer.causal), display::examples(test, &answers));
        let mut outcome = Outcome::new(scores, [("baselines", baselines)], classes, examples);
        outcome.comparisons.insert("thresholds".into(), json!(thresholds));
        // These lines are saved with the model, so they have offsets and no text.
        Ok(outcome.with_predictions(test.iter().zip(&answers).map(|(row, answer)| {
            let relations = answer.relations.iter().map(|relation| {
                let spans = relation.spans().map(|(name, span)| (name.into(), json!([span.start, span.end])));
                Options::from_iter([("probability".into(), json!(relation.probability))].into_iter().chain(spans))
            });
            json!({
                "id": row.id, "label": u8::from(row.causal == Some(true)), "answer": u8::from(answer.causal),
                "probability": answer.probability, "threshold": answer.threshold, "relations": Vec::from_iter(relations),
            })
        })))
    }

    fn save(state: &State<Self>, folder: &Path, recipe: Recipe, outcome: &Outcome) -> Result<()> {
        state.save(folder, recipe, Saved { thresholds: extraction::thresholds_of(outcome), ..state.task.saved })
    }

    fn tiny_variants() -> Vec<(String, Net)> {
        vec![("SPANS".into(), Net::tiny(encode::shape()))]
    }

    fn check_gradients<B: Backend>(net: &Net, backend: &B, method: Method) -> Result<Vec<TensorCheck>> {
        net.check_gradients(backend, method)
    }
}

impl Input for Passage {
    type Prediction = Prediction;
    type Task = Spans;
    const PLURAL: &str = "texts";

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
        [&*self.text].into_iter()
    }

    fn split(&self) -> Option<Part> {
        self.split
    }

    fn assign(&mut self, split: Part) {
        self.split = Some(split);
    }
}

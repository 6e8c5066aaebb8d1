//! The direction task, as the run sees it.

use std::ops::ControlFlow;
use std::path::Path;

use serde_json::json;

use super::crest::{self, Prediction, Relation};
use super::saved::Saved;
use super::training::{self, State, without_ids};
use super::{Example, Marker, Net, Settings, display, metrics};
use crate::engine::backend::Backend;
use crate::engine::gradcheck::{Method, TensorCheck};
use crate::engine::nn::Tensor;
use crate::run::folder::{CONFIG, read_tokenizer};
use crate::run::options::to_options;
use crate::run::start::SavedEncoder;
use crate::run::{
    Digest, Encoded, Evaluation, Evaluator, Event, Explanation, Input, Options, Outcome, Predict, Predictor,
    Preparation, Prepared, Recipe, Report, Run, Scores, Seen, Task, TrainingSettings,
};
use crate::text::{Encoding, Id, Origin, Part, Rows, Stored};
use crate::{Error, Result};

/// The direction task. A value is a trained model without its weights.
pub struct Direction {
    pub(super) saved: Saved,
    marker: Marker,
}

impl Task for Direction {
    const NAME: &str = "direction";
    const ABOUT: &str = "Which of two spans causes the other?";

    type Input = Relation;
    type Settings = Settings;
    type Module = Net;
    type Data = Vec<Example>;
    type State = State;

    fn open(folder: &Stored) -> Result<Self> {
        let mut saved = Saved::read(folder)?;
        let tokenizer = read_tokenizer(folder, &saved.model.encoder)?;
        let marker = Marker::new(tokenizer, &mut saved.model.encoder, saved.target, saved.window);
        Ok(Self { marker: marker.map_err(|cause| Error::file(&folder.join(CONFIG), cause))?, saved })
    }

    fn module(&self) -> Result<Net> {
        Net::new(&self.saved.model)
    }

    fn encoder(&self) -> Option<SavedEncoder> {
        let (config, tokenizer) = (self.saved.model.encoder.clone(), self.marker.tokenizer.clone());
        let prefix = config.family.spec().prefix.to_owned();
        Some(SavedEncoder {
            config,
            raw_config: self.saved.encoder.clone(),
            tokenizer,
            prefix,
            has_pooler: true,
            knows_markers: true,
        })
    }

    fn encode(&self, relations: &[Relation]) -> Result<Encoded<Vec<Example>>> {
        self.marker.encode(relations)
    }

    fn decode(&self, relations: &[Relation], _: &Vec<Example>, probabilities: Vec<f64>) -> Vec<Prediction> {
        let answers = relations.iter().zip(probabilities);
        answers.map(|(relation, probability)| Prediction::new(relation, self.saved.target, probability)).collect()
    }

    fn explain(relation: &Relation, prediction: &Prediction) -> Explanation {
        display::explain(relation, prediction)
    }

    fn evaluate(model: &Predictor<Self>, mut rows: Vec<Relation>, evaluator: &mut Evaluator) -> Result<Evaluation> {
        let target = model.task.saved.target;
        evaluator.refuse_training_file(&without_ids(&rows))?;
        (evaluator.on_notes)(
            &crest::keep_usable(&mut rows, target).map_err(|error| Error::file(evaluator.file, error))?,
        );
        let find = |seen: &Seen, rows: &[Relation]| rows.iter().map(|row| seen.has(Digest::of(row))).collect();
        let (seen, left_out) = evaluator.leave_out_seen(&mut rows, "rows", find)?;

        model.on_threads(|task| task.marker.check_fit(&rows))?;
        let encoded = model.encode(&rows)?;
        let probabilities = model.outputs(&encoded.data)?;
        (evaluator.on_notes)(&encoded.notes);
        let (baselines, errors) = (metrics::baselines(&rows, target), metrics::errors(&rows, target, &probabilities));
        let comparisons = to_options(&json!({"baselines": baselines, "errors": errors}));
        let scores = metrics::score(&rows, target, &probabilities);
        Ok(Evaluation { scores, samples: rows.len(), seen, left_out, comparisons })
    }

    fn training(settings: &Settings) -> &TrainingSettings {
        &settings.training
    }

    fn resolve(settings: &Settings) -> Result<Options> {
        settings.recipe().map(Recipe::options)
    }

    fn presets() -> Vec<(&'static str, Settings)> {
        vec![(Self::NAME, Settings::new("MODEL"))]
    }

    fn variant(settings: &Settings) -> String {
        settings.training.init.as_ref().map_or_else(|| settings.encoder.clone(), |init| init.display().to_string())
    }

    fn prepare(relations: &[Relation], settings: &Settings, how: &mut Preparation) -> Result<Prepared<Self>> {
        training::prepare(relations, settings, how)
    }

    fn load(state: &State, tensor: &Tensor, values: &mut [f32]) -> Result<bool> {
        state.load(tensor, values)
    }

    fn score(state: &State, probabilities: Vec<f64>) -> Scores {
        state.score(&probabilities)
    }

    /// AUC levels off after one epoch, while the verdicts at the fixed threshold are still poor.
    fn merit(scores: &Scores) -> Option<f64> {
        scores.auc.map(|auc| auc + scores.macro_f1)
    }

    fn test(prepared: &Prepared<Self>, predict: &mut Predict<Self>) -> Result<Outcome> {
        Ok(prepared.state.test(&predict(&prepared.test)?))
    }

    fn save(state: &State, folder: &Path, recipe: Recipe, _: &Outcome) -> Result<()> {
        state.save(folder, recipe)
    }

    fn tiny_variants() -> Vec<(String, Net)> {
        super::tiny_variants().into_iter().map(|net| (net.variant_name(), net)).collect()
    }

    fn check_gradients<B: Backend>(net: &Net, backend: &B, method: Method) -> Result<Vec<TensorCheck>> {
        net.check_gradients(backend, method)
    }
}

impl Input for Relation {
    type Prediction = Prediction;
    type Task = Direction;
    const PLURAL: &str = "relations";

    fn load(source: &Path, encoding: Encoding) -> Result<(Vec<Self>, Vec<String>)> {
        crest::load_with_notes(source, encoding)
    }

    fn stream(source: &Path, encoding: Encoding) -> Result<Rows<Self>> {
        crest::stream(source, encoding)
    }

    fn stream_bytes(content: &[u8]) -> Result<Rows<Self>> {
        crest::stream_bytes(content)
    }

    fn validate(&self) -> Result<()> {
        self.validate()
    }

    fn error(&self, cause: String) -> Error {
        self.error(cause)
    }

    fn place(&self) -> (Option<&Origin>, &Id) {
        (self.origin.as_ref(), self.id.as_ref().unwrap_or(&self.original_id))
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        [&*self.context].into_iter()
    }

    fn split(&self) -> Option<Part> {
        self.split
    }

    fn assign(&mut self, split: Part) {
        self.split = Some(split);
    }
}

impl Run {
    /// Trains a direction model, as `wherefore train direction` does.
    pub fn train_direction(
        &self,
        relations: &[Relation],
        settings: &Settings,
        on_event: impl FnMut(Event) -> ControlFlow<()> + Send,
    ) -> Result<Report> {
        self.train(relations, settings, on_event)
    }
}

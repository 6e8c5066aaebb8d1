//! The conditional task, as the run sees it.

use std::ops::ControlFlow;
use std::path::Path;

use serde_json::json;

use super::data::{self, Corpus, Document, Encoded};
use super::metrics::{KIND_ACCURACY, baselines, score};
use super::training::{self, State};
use super::{Context, ENCODER_PREFIX, Net, Objective, Output, Prediction, Reader, Saved, Settings, display};
use crate::engine::backend::Backend;
use crate::engine::gradcheck::{Method, TensorCheck};
use crate::engine::nn::{Layout, Tensor};
use crate::run::options::to_options;
use crate::run::start::SavedEncoder;
use crate::run::{
    self, Evaluation, Evaluator, Event, Explanation, Input, Options, Outcome, Predict, Predictor, Preparation,
    Prepared, Recipe, Report, Run, Scores, Task, TrainingSettings,
};
use crate::text::{Encoding, Id, Origin, Part, Rows, Stored};
use crate::{Error, Result};

/// The conditional task. A value is a trained model without its weights.
pub struct Conditional {
    pub(super) saved: Saved,
    pub(super) reader: Reader,
}

impl Task for Conditional {
    const NAME: &str = "conditional";
    const ABOUT: &str = "Does this cause evoke this emotion in this context, and which clauses are the condition?";

    type Input = Document;
    type Settings = Settings;
    type Module = Net;
    type Data = Encoded;
    type State = State;

    fn open(folder: &Stored) -> Result<Self> {
        let saved = Saved::read(folder)?;
        Ok(Self { reader: Reader::open(folder, &saved.model)?, saved })
    }

    fn module(&self) -> Result<Net> {
        Net::new(&self.saved.model, Objective::PAPER)
    }

    fn encoder(&self) -> Option<SavedEncoder> {
        let Reader::Tokens { tokenizer, marks, .. } = &self.reader else { return None };
        Some(SavedEncoder {
            config: self.saved.model.transformer()?.encoder.clone(),
            raw_config: self.saved.encoder.clone().unwrap_or_default(),
            tokenizer: (**tokenizer).clone(),
            prefix: ENCODER_PREFIX.into(),
            has_pooler: false,
            knows_markers: marks.is_some(),
        })
    }

    fn admit(&self, document: &Document) -> Result<()> {
        self.saved.model.admit(document)
    }

    fn encode(&self, documents: &[Document]) -> Result<run::Encoded<Encoded>> {
        let mut encoded = self.reader.encode(documents)?;
        encoded.data.keep_nearest_causes(self.saved.model.cause_slots);
        if let (Reader::Words(_), unknown @ 50..) = (&self.reader, encoded.data.percent_unknown()) {
            let doubt = "is the text in its language, and spaced as its data was?";
            encoded.notes.push(format!("{unknown}% of the words are unknown to the model: {doubt}"));
        }
        Ok(encoded)
    }

    fn decode(&self, documents: &[Document], _: &Encoded, outputs: Vec<Output>) -> Vec<Prediction> {
        self.saved.thresholds.decide(documents, &self.saved.taught.only(outputs))
    }

    fn explain(document: &Document, prediction: &Prediction) -> Explanation {
        display::explain(document, prediction)
    }

    fn evaluate(model: &Predictor<Self>, all: Vec<Document>, evaluator: &mut Evaluator) -> Result<Evaluation> {
        evaluator.refuse_training_file(&all)?;
        let (documents, contradictions) = data::without_contradictions(&all);
        let (mut documents, mut notes) = (documents.into_owned(), Vec::from_iter(contradictions));
        let (seen, left_out) = evaluator.leave_out_seen(&mut documents, "documents", data::seen_among)?;

        let data::Sampled { samples, notes: more_notes } =
            data::sample(&documents, evaluator.variants, evaluator.seed)?;
        if let count @ 1.. = documents.iter().filter(|document| document.label.is_none()).count() {
            notes.push(format!("samples were made, as in training, from the documents without a `label` ({count})"));
        }
        samples.iter().try_for_each(|sample| model.task.admit(sample))?;
        model.on_threads(|task| task.reader.check_fit(&samples))?;
        let encoded = model.encode(&samples)?;
        let predictions = model.task.decode(&samples, &encoded.data, model.outputs(&encoded.data)?);
        (evaluator.on_notes)(&[notes, more_notes, encoded.notes].concat());
        let comparisons = to_options(&json!({"baselines": baselines(None, &samples)}));
        let scores = score(&samples, &predictions).of_model(&model.task.saved.model);
        Ok(Evaluation { scores, samples: samples.len(), seen, left_out, comparisons })
    }

    fn training(settings: &Settings) -> &TrainingSettings {
        &settings.training
    }

    fn resolve(settings: &Settings) -> Result<Options> {
        Ok(settings.with_init()?.plan()?.options())
    }

    fn presets() -> Vec<(&'static str, Settings)> {
        let pretrained = |context| {
            let mut settings = Settings::default();
            (settings.model.encoder, settings.model.context) = ("MODEL".into(), context);
            settings
        };
        let others = pretrained(Some(Context::Attention));
        vec![("the BiLSTM", Settings::default()), ("joint", pretrained(None)), ("other pretrained contexts", others)]
    }

    fn variant(settings: &Settings) -> String {
        let settings = &settings.with_init().unwrap_or_else(|_| settings.clone());
        // Until a checkpoint is opened, a config has word vectors.
        let name = settings.plan().map(|plan| plan.config.variant_name()).unwrap_or_default();
        if settings.model.encoder == super::LSTM { name } else { name.replacen("WE", "AB", 1) }
    }

    fn prepare(documents: &[Document], settings: &Settings, how: &mut Preparation) -> Result<Prepared<Self>> {
        training::prepare(documents, settings, how)
    }

    fn load(state: &State, tensor: &Tensor, values: &mut [f32]) -> Result<bool> {
        state.load(tensor, values)
    }

    fn score(state: &State, outputs: Vec<Output>) -> Scores {
        state.score(outputs)
    }

    fn merit(scores: &Scores) -> Option<f64> {
        let evenly = scores.other.get(KIND_ACCURACY).copied().flatten();
        evenly
            .map(|accuracy| accuracy + scores.mask.as_ref().and_then(|mask| mask.gf1).unwrap_or(0.0) / 2.0)
            .or(scores.auc)
    }

    fn test(prepared: &Prepared<Self>, predict: &mut Predict<Self>) -> Result<Outcome> {
        prepared.state.test(prepared, predict)
    }

    fn reorder(state: &State, layout: &Layout, parameters: &mut [f32]) {
        state.reorder(layout, parameters);
    }

    fn save(state: &State, folder: &Path, recipe: Recipe, outcome: &Outcome) -> Result<()> {
        state.save(folder, recipe, outcome)
    }

    fn tiny_variants() -> Vec<(String, Net)> {
        super::tiny_variants().into_iter().map(|net| (net.variant_name(), net)).collect()
    }

    fn check_gradients<B: Backend>(net: &Net, backend: &B, method: Method) -> Result<Vec<TensorCheck>> {
        net.check_gradients(backend, method)
    }
}

impl Input for Document {
    type Prediction = Prediction;
    type Task = Conditional;
    const PLURAL: &str = "documents";

    fn load(source: &Path, encoding: Encoding) -> Result<(Vec<Self>, Vec<String>)> {
        data::load(source, encoding).map(|Corpus { documents, notes }| (documents, notes))
    }

    fn stream(source: &Path, encoding: Encoding) -> Result<Rows<Self>> {
        data::stream(source, encoding)
    }

    fn stream_bytes(content: &[u8]) -> Result<Rows<Self>> {
        data::stream_bytes(content)
    }

    fn validate(&self) -> Result<()> {
        self.validate()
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
        // Each file numbers its own documents, so equal names in two files mean nothing.
        self.group = self.group.take().map(|group| format!("{split:?}\n{group}"));
    }
}

impl Run {
    /// Trains a conditional model, as `wherefore train conditional` does.
    pub fn train_conditional(
        &self,
        documents: &[Document],
        settings: &Settings,
        on_event: impl FnMut(Event) -> ControlFlow<()> + Send,
    ) -> Result<Report> {
        self.train(documents, settings, on_event)
    }
}

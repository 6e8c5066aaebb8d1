//! Trains a conditional model: from documents and settings to samples and a network, and then to its scores and files.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::data::{Document, Encoded, Kind, Vocabulary};
use super::fold::{Fold, Source, Start};
use super::metrics::{KIND_ACCURACY, choose_thresholds, kind_accuracy, score, score_kinds};
use super::settings::Plan;
use super::{
    ClauseEncoder, Conditional, Context, ENCODER_PREFIX, LSTM, Net, Output, Prediction, Reader, Sampling, Saved,
    Settings, Taught, Thresholds, display, init,
};
use crate::Result;
use crate::engine::nn::{Layout, Tensor};
use crate::run::start::{encoder_of, init_note};
use crate::run::{
    BRACKET_MARKERS, Fingerprint, InputPaths, Outcome, Predict, Preparation, Prepared, Recipe, Schedule, Scores,
};
use crate::tasks::open_init;

/// What a conditional run keeps besides its token ids.
pub struct State {
    settings: Settings,
    plan: Plan,
    fold: Arc<Fold>,
    source: Source,
    taught: Taught,
}

/// A test sample's prediction, with what it should have been.
#[derive(Serialize)]
struct TestLine<'a> {
    #[serde(flatten)]
    prediction: &'a Prediction,
    label: u8,
    kind: Option<Kind>,
}

pub(super) fn prepare(
    documents: &[Document],
    settings: &Settings,
    how: &mut Preparation,
) -> Result<Prepared<Conditional>> {
    let init = open_init(settings.training.init.as_deref())?;
    let note = init.as_ref().map(|trained| {
        let replaces_encoder = ![LSTM, &encoder_of(&trained.folder)].contains(&settings.model.encoder.as_str());
        init_note(trained.of::<Conditional>().is_some(), replaces_encoder)
    });
    let mut settings = settings.following(init.as_deref(), &how.given)?;
    settings.model = settings.model.with_encoding(how.encoding);
    if how.began_without("balanced-samples") {
        settings.sampling.balanced_samples.get_or_insert(false);
    }
    let bracket_markers = settings.model.context() == Context::Joint && !how.began_without(BRACKET_MARKERS);
    let (settings, source) = (&settings, Source { init, seeded: how.seeded, legacy: how.legacy, bracket_markers });
    let (mut plan, head) = (settings.plan()?, source.same_task().map(|(_, model)| &model.saved));
    if let Some(Saved { model, .. }) = head {
        (plan.config.cause_slots, plan.config.context_slots) = (model.cause_slots, model.context_slots);
    }
    plan.config.make_room_for(documents)?;
    let fold = match how.cache.take().and_then(|last| last.downcast::<Fold>().ok()).filter(|fold| fold.serves(settings))
    {
        Some(fold) => fold,
        None => Fold::new(documents, settings, &plan, &source)?.into(),
    };
    how.cache = Some(fold.clone());
    plan.config.encoder = fold.encoder.clone();
    let (recipe, share_clauses) = (plan.recipe, settings.sampling.share_clauses);
    let mut encoded = fold.encoded.clone();
    encoded.iter_mut().for_each(|part| part.keep_nearest_causes(plan.config.cause_slots));
    let [mut train, development, test] = encoded;
    train.shares_clauses = share_clauses;
    if plan.reject_wrong_pairs {
        // The prediction without context learns to refuse whatever is called conditional.
        train.samples.iter_mut().for_each(|sample| sample.conditional |= !sample.causal);
    }
    let runs = fold.split.train.chunk_by(|one, other| share_clauses && one.is_akin_to(other)).map(<[_]>::len);
    let mut taught = Taught::by(&fold.split.train, plan.objective);
    match head.map(|saved| saved.taught) {
        Some(before) if recipe.max_steps == Some(0) => taught = before,
        // Data without conditions leaves the mask alone, but teaches that no pair needs one.
        before => taught.conditions |= before.is_some_and(|before| before.conditions),
    }
    let untaught = (plan.config.mask && !taught.conditions)
        .then(|| "nothing teaches the model which clauses are conditions, so it gives `null` for them".into());

    let (mut inputs, pretrained) = (InputPaths::default(), fold.start.pretrained());
    inputs.add(
        InputPaths::MODEL,
        pretrained.map(|pretrained| &pretrained.folder).into_iter().chain(&settings.training.init),
    );
    inputs.add("VECTORS", &settings.model.vectors);
    inputs.add_data(documents);
    let encoder =
        json!({"encoder": pretrained.map_or(LSTM, |pretrained| &pretrained.name), BRACKET_MARKERS: bracket_markers});
    let tokens = [&train, &development, &test].map(Encoded::words);
    let fingerprint = Fingerprint::new(settings.identity(), documents, tokens, how.legacy)?;
    Ok(Prepared {
        schedule: Schedule::of_runs(runs, fold.rounds, recipe.batch_size, recipe.seed),
        module: Net::new(&plan.config, plan.objective)?,
        variant: plan.config.variant_name(),
        held_out: [development.samples.len(), test.samples.len()],
        recipe,
        train,
        development,
        test,
        notes: fold.notes.iter().cloned().chain(note).chain(untaught).collect(),
        inputs,
        seen: fold.seen.clone(),
        encoder_config: pretrained.map(|pretrained| pretrained.raw_config.clone()),
        fingerprint: fingerprint.with(plan.options()).with(encoder),
        state: State { settings: settings.clone(), plan, fold, source, taught },
    })
}

impl State {
    pub(super) fn load(&self, tensor: &Tensor, values: &mut [f32]) -> Result<bool> {
        let head = self.source.same_task().map(|(trained, old)| (trained, &old.saved.model));
        match (&self.fold.start, head) {
            (Start::Pretrained(pretrained), _) if tensor.name.starts_with(ENCODER_PREFIX) => {
                pretrained.load(ENCODER_PREFIX, tensor, values)
            }
            (Start::Vectors(vectors), _) if tensor.name == init::EMBEDDING => {
                values[..vectors.len()].copy_from_slice(vectors);
                Ok(vectors.len() == values.len())
            }
            (_, Some((trained, old))) => init::load(trained, [old, &self.plan.config], tensor, values).map(|()| true),
            (_, None) => Ok(false),
        }
    }

    pub(super) fn score(&self, outputs: Vec<Output>) -> Scores {
        let (development, outputs) = (&self.fold.split.development, self.taught.only(outputs));
        let predictions = self.thresholds(&outputs).decide(development, &outputs);
        let mut scores = score(development, &predictions).of_model(&self.plan.config);
        let verdicts = predictions.iter().map(|prediction| prediction.causal);
        let evenly = kind_accuracy(development, verdicts).filter(|_| self.plan.balanced_samples);
        scores.other.extend(evenly.map(|accuracy| (KIND_ACCURACY.into(), Some(accuracy))));
        scores
    }

    pub(super) fn test(&self, prepared: &Prepared<Conditional>, predict: &mut Predict<Conditional>) -> Result<Outcome> {
        let test = &self.fold.split.test;
        let outputs = if self.plan.tune_thresholds { predict(&prepared.development)? } else { Vec::new() };
        let thresholds = self.thresholds(&self.taught.only(outputs));
        let predictions: Vec<Prediction> = thresholds.decide(test, &self.taught.only(predict(&prepared.test)?));
        let comparisons = [("baselines", self.fold.baselines()), ("kinds", score_kinds(test, &predictions).into())];
        let classes = predictions.iter().map(|prediction| prediction.causal);
        let (Plan { config, objective, .. }, n) = (&self.plan, self.settings.sampling.variants);
        let examples = display::examples(&config.variant_name(), n, *objective, test, &predictions);
        let mut outcome = Outcome::new(score(test, &predictions).of_model(config), comparisons, classes, examples);
        outcome.comparisons.insert("thresholds".into(), json!(thresholds));
        let lines = test.iter().zip(&predictions).map(|(sample, prediction)| TestLine {
            prediction,
            label: u8::from(sample.label == Some(true)),
            kind: sample.sampled.map(|(kind, _)| kind),
        });
        Ok(outcome.with_predictions(lines))
    }

    pub(super) fn reorder(&self, layout: &Layout, parameters: &mut [f32]) {
        let table = layout.tensors().iter().find(|tensor| tensor.name == init::EMBEDDING);
        if let (Some(table), Some([trained, sorted])) = (table, self.vocabularies_to_sort()) {
            let (rows, width) = (parameters[table.range()].to_vec(), table.shape[1]);
            for (word, row) in sorted.words().iter().zip(parameters[table.range()].chunks_exact_mut(width)) {
                row.copy_from_slice(&rows[trained.id(word) as usize * width..][..width]);
            }
        }
    }

    pub(super) fn save(&self, folder: &Path, recipe: Recipe, outcome: &Outcome) -> Result<()> {
        let (Settings { model, sampling, .. }, Plan { config, objective, .. }) = (&self.settings, &self.plan);
        let pretrained = self.fold.start.pretrained();
        let (encoder, vectors) = (pretrained.map_or(LSTM, |pretrained| &pretrained.name), model.vectors.is_some());
        let Sampling { protocol, fold, variants, fresh_samples, share_clauses, .. } = sampling;
        let sampling = json!({
            "protocol": protocol, "fold": fold, "variants": variants, "fresh_samples": fresh_samples,
            "balanced_samples": self.plan.balanced_samples, "share_clauses": share_clauses,
        });
        let thresholds = outcome.comparisons.get("thresholds").and_then(|chosen| Thresholds::deserialize(chosen).ok());
        let training = json!({"encoder": encoder, "vectors": vectors, "sampling": sampling, "objective": objective, "recipe": recipe});
        let mut saved = Saved::new(config.clone(), thresholds.unwrap_or_default(), self.taught, training);
        saved.encoder = pretrained.map(|pretrained| pretrained.config_to_save());
        if let (Some(encoder), ClauseEncoder::Pretrained(transformer)) = (&mut saved.encoder, &config.encoder) {
            encoder.insert("vocab_size".into(), transformer.encoder.vocab_size.into());
        }
        let sorted = self.vocabularies_to_sort().map(|[_, sorted]| Reader::Words(sorted));
        saved.write(folder, sorted.as_ref().unwrap_or(&self.fold.reader))
    }

    /// `outputs` are those for the development data.
    fn thresholds(&self, outputs: &[Output]) -> Thresholds {
        let development = &self.fold.split.development;
        match self.plan.tune_thresholds {
            true => choose_thresholds(
                development,
                &Thresholds::PAPER.decide(development, outputs),
                self.plan.balanced_samples,
            ),
            false => Thresholds::PAPER,
        }
    }

    /// A legacy run trains with its words in the order of the text. These are that vocabulary, and the one to save.
    fn vocabularies_to_sort(&self) -> Option<[Vocabulary; 2]> {
        let Reader::Words(trained) = &self.fold.reader else { return None };
        self.source.legacy.then(|| [trained.clone(), trained.sorted()])
    }
}

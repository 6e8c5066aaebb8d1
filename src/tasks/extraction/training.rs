//! Prepares a run of either task: from rows and settings to windows and a network, and then to the model's files.

use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::model::ENCODER;
use super::split::split;
use super::{Net, Reader, Settings, Windows};
use crate::engine::nn::{Tensor, Transformer};
use crate::run::options::to_options;
use crate::run::settings::Defaults;
use crate::run::start::{Pretrained, account_for_seen, init_note};
use crate::run::{
    Digest, Evaluator, Fingerprint, Input, InputPaths, Outcome, Predictor, Preparation, Prepared, Recipe, Schedule,
    Seen, Task, Trained,
};
use crate::tasks::open_init;
use crate::{Error, Result};

/// The logit that a unit starts with of being an anchor. Few are, and the encoder should not be bent to say so.
const ANCHOR_PRIOR: f32 = -3.0;

/// What differs between the two tasks as a run is prepared.
pub(crate) trait Extraction:
    Task<Settings = Settings, Module = Net, Data = Windows, State = State<Self>>
{
    const DEFAULTS: Defaults;
    /// So many epochs have training samples of their own, and later ones take them in turn.
    const ROUNDS: usize = 1;

    /// Keeps the rows that can be trained or scored on, and gives notes on the others.
    fn keep_usable(rows: &mut Vec<Self::Input>) -> Result<Vec<String>>;
    /// Rows that have one of these in common stay in one split.
    fn ties(row: &Self::Input) -> Vec<&str>;
    /// The model that is to learn from these rows. It must have the shape of `init`, whose head it starts from.
    fn untrained(reader: Reader, train: &[Self::Input], init: Option<&Self>, notes: &mut Vec<String>) -> Result<Self>;
    fn reader(&self) -> &Reader;
    /// The training rows as windows with their labels, one round after another.
    fn lessons(&self, train: &[Self::Input], seed: u64, rounds: usize, notes: &mut Vec<String>) -> Result<Windows>;
}

/// What a spans or a pairs run keeps besides its token ids.
pub struct State<T: Task> {
    /// The model, with thresholds that are still to be chosen.
    pub(crate) task: T,
    pub(crate) development: Vec<T::Input>,
    pub(crate) development_windows: Windows,
    pub(crate) test: Vec<T::Input>,
    pretrained: Pretrained,
    /// The model whose head this one starts from.
    head: Option<Arc<Trained>>,
}

pub(crate) fn prepare<T: Extraction>(all: &[T::Input], settings: &Settings, how: &Preparation) -> Result<Prepared<T>> {
    let (recipe, mut inputs, mut rows) = (settings.recipe(T::DEFAULTS)?, InputPaths::default(), all.to_vec());
    inputs.add_data(all);
    let mut notes = T::keep_usable(&mut rows)?;
    let [train, development, mut test] = split::<T>(rows, recipe.seed, !settings.training.no_test, &mut notes)?;
    let init = open_init(settings.training.init.as_deref())?;
    let pretrained =
        init.as_ref().map_or_else(|| Pretrained::open(&settings.encoder, how.seeded), Pretrained::of_trained)?;
    inputs.add(InputPaths::MODEL, [&pretrained.folder]);
    notes.extend_from_slice(&pretrained.notes);
    let same_task = init.as_ref().and_then(|trained| trained.of::<T>());
    notes.extend(init.as_ref().map(|_| init_note(same_task.is_some(), !settings.encoder.is_empty())));
    let digests = [&train, &development, &test].map(|part| Vec::from_iter(part.iter().map(Digest::of)));
    let seen = account_for_seen(Some(&pretrained.folder), &digests, &mut test, &mut notes)?;

    let window = settings.max_length.or(same_task.map(|init| init.reader().window));
    let window = window.unwrap_or(pretrained.config.longest_sequence());
    let model = Transformer { encoder: pretrained.config.clone(), freeze: settings.training.freeze };
    let reader =
        Reader { model, tokenizer: pretrained.tokenizer.clone(), window, raw_config: pretrained.config_to_save() };
    reader.validate()?;
    reader.tokenizer.check_fit(&Vec::from_iter(train.iter().flat_map(Input::texts)))?;
    let task = T::untrained(reader, &train, same_task, &mut notes)?;
    let rounds = T::ROUNDS.min(recipe.epochs);
    let lessons = task.lessons(&train, recipe.seed, rounds, &mut notes)?;
    if lessons.samples.is_empty() {
        return Err(Error::Data("the training rows have no text that the tokenizer can read".into()));
    }
    let mut held_out = |name: &str, rows: &[T::Input]| {
        let encoded = task.encode(rows)?;
        notes.extend(encoded.notes.into_iter().map(|note| format!("in the {name} data, {note}")));
        Result::<_>::Ok(encoded.data)
    };
    let (development_windows, test_windows) = (held_out("development", &development)?, held_out("test", &test)?);
    let ids = |windows: &Windows| Vec::from_iter(windows.samples.iter().flat_map(|window| &window.ids).copied());
    let tokens = [&lessons, &development_windows, &test_windows].map(ids);
    let fingerprint = Fingerprint::new(to_options(settings), all, tokens.each_ref().map(Vec::as_slice), false)?;
    let head = init.filter(|trained| trained.of::<T>().is_some());
    Ok(Prepared {
        schedule: Schedule::of_runs(
            std::iter::repeat_n(1, lessons.samples.len() / rounds),
            rounds,
            recipe.batch_size,
            recipe.seed,
        ),
        variant: format!("{}-{}", T::NAME, pretrained.config.family.name()).to_uppercase(),
        module: task.module()?,
        held_out: [development.len(), test.len()],
        recipe,
        train: lessons,
        development: development_windows.clone(),
        test: test_windows,
        notes,
        inputs,
        seen,
        encoder_config: Some(pretrained.raw_config.clone()),
        fingerprint: fingerprint.with(recipe.options()).with(json!({"max-length": window, "encoder": pretrained.name})),
        state: State { task, development, development_windows, test, pretrained, head },
    })
}

impl<T: Task> State<T> {
    pub(crate) fn load(&self, tensor: &Tensor, values: &mut [f32]) -> Result<bool> {
        match &self.head {
            _ if tensor.name.starts_with(ENCODER) => self.pretrained.load(ENCODER, tensor, values),
            Some(trained) => trained.read(&tensor.name, &tensor.shape, values).map(|()| true),
            None if tensor.name == "tags.bias" => {
                values.fill(0.0);
                values[0] = ANCHOR_PRIOR;
                Ok(true)
            }
            None => Ok(false),
        }
    }

    /// `own` is the part of the config that is the task's own.
    pub(crate) fn save(&self, folder: &Path, recipe: Recipe, own: impl Serialize) -> Result<()>
    where
        T: Extraction,
    {
        self.task.reader().save(folder, T::NAME, own, json!({"encoder": self.pretrained.name, "recipe": recipe}))
    }
}

/// Keeps the rows that `eval` scores. Gives how many the model has seen, and how many of those are left out.
pub(crate) fn keep_scorable<T: Extraction>(
    model: &Predictor<T>,
    rows: &mut Vec<T::Input>,
    evaluator: &mut Evaluator,
) -> Result<(Option<usize>, usize)> {
    evaluator.refuse_training_file(rows)?;
    (evaluator.on_notes)(&T::keep_usable(rows).map_err(|error| Error::file(evaluator.file, error))?);
    let find = |seen: &Seen, rows: &[T::Input]| rows.iter().map(|row| seen.has(Digest::of(row))).collect();
    let counts = evaluator.leave_out_seen(rows, T::Input::PLURAL, find)?;
    let texts = Vec::from_iter(rows.iter().flat_map(Input::texts));
    model.on_threads(|task| task.reader().tokenizer.check_fit(&texts)).map(|()| counts)
}

/// The threshold with the highest merit. Of equals, that nearest to one half is taken.
pub(crate) fn best_threshold(merit: impl Fn(f64) -> f64) -> f64 {
    let tried =
        [0.95, 0.1, 0.9, 0.85, 0.2, 0.8, 0.3, 0.7, 0.4, 0.6, 0.5].map(|threshold| (merit(threshold), threshold));
    tried.into_iter().max_by(|one, other| one.0.total_cmp(&other.0)).map_or(0.5, |best| best.1)
}

/// The thresholds that testing chose, or the defaults for a model that was never tested.
pub(crate) fn thresholds_of<T: DeserializeOwned + Default>(outcome: &Outcome) -> T {
    outcome.comparisons.get("thresholds").and_then(|found| Deserialize::deserialize(found).ok()).unwrap_or_default()
}

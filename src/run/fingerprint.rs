//! All that a run's result depends on, which must be the same when it is resumed.

use std::path::Path;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::folder::ORIGIN;
use super::{Options, Prepared, Recipe, Task};
use crate::engine::backend::{Backend, Precision};
use crate::engine::nn::Tensor;
use crate::engine::{Module, OptimizerKind, OptimizerSettings};
use crate::files::sha256;
use crate::memory::zeroed;
use crate::text::read_json;
use crate::{Error, Result};

/// This option is not compared. The checksums stand for the encoder, so its folder may move.
const ENCODER: &str = "encoder";
/// No option sets this. It records whether a run's markers started as brackets.
pub(crate) const BRACKET_MARKERS: &str = "bracket-markers";

/// A folder's `origin.json`. Preparing a run fixes the settings and the data, and the rest is known once it has a device.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    /// The settings, by their options' names.
    pub settings: Options,
    /// The digest of the data as it was read, whatever its file's name or format.
    data: String,
    /// The checksum of the words or tokens that the data became.
    tokens: u32,
    /// The checksum of the tensors' places, and of the weights that are loaded and not drawn.
    weights: u32,
    /// Whether the run was begun by the release that wrote checkpoints of format 1, and so keeps that one's samples.
    #[serde(default = "yes")]
    pub legacy: bool,
    /// The digest of the `settings.toml` that the run wrote, which tells it from one that the user wrote or changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings_file: Option<String>,
}

fn yes() -> bool {
    true
}

/// Whether these are all the rows that the model in `folder` was made from, as far as its fingerprint tells.
pub(super) fn was_trained_on(folder: &Path, data: &[impl Serialize]) -> bool {
    read_json::<Fingerprint>(folder.join(ORIGIN)).is_ok_and(|first| digest(data).is_ok_and(|now| first.data == now))
}

fn digest(data: &[impl Serialize]) -> Result<String> {
    serde_json::to_vec(data).map(|json| sha256(&json)).map_err(|error| Error::Settings(error.to_string()))
}

impl Fingerprint {
    /// `tokens` are the ids of the training, development and test data.
    pub fn new(mut settings: Options, data: &[impl Serialize], tokens: [&[u32]; 3], legacy: bool) -> Result<Self> {
        // A run is told apart by what the model of `--init` holds, wherever it is.
        settings.shift_remove("init");
        Ok(Self { settings, data: digest(data)?, tokens: checksum(&tokens.map(checksum)), legacy, ..Self::default() })
    }

    /// Adds or replaces settings. With its default filled in, a setting that is spelled out is no difference.
    pub fn with(mut self, settings: impl Serialize) -> Self {
        self.settings.extend(super::options::to_options(&settings));
        self
    }

    pub fn of_run<T: Task>(backend: &impl Backend, prepared: &Prepared<T>, recipe: Recipe) -> Result<Self> {
        // The CPU's name counts its threads, which change nothing.
        let device = backend.fingerprint().map_or("cpu".into(), |_| backend.name());
        let placed = json!({"device": device, "precision": backend.precision()});
        let loaded = |tensor: &Tensor| {
            let mut values = zeroed(tensor.range().len())?;
            T::load(&prepared.state, tensor, &mut values)?;
            Ok([checksum(tensor.name.as_bytes()), tensor.index(0), checksum(&values)])
        };
        let tensors = prepared.module.layout().tensors();
        let mut sums: Vec<u32> = tensors.par_iter().map(loaded).collect::<Result<Vec<_>>>()?.concat();
        sums.push(checksum(json!(prepared.encoder_config).to_string().as_bytes()));
        Ok(Self { weights: checksum(&sums), ..prepared.fingerprint.clone().with(recipe.options()).with(placed) })
    }

    fn encoder(&self) -> &str {
        self.settings.get(ENCODER).and_then(Value::as_str).unwrap_or_default()
    }

    /// With what a run did before it had a setting for that.
    pub(super) fn with_implied_settings(&self) -> Self {
        let mut implied = Self::default()
            .with(json!({"balanced-samples": false, BRACKET_MARKERS: false, "head-rate-multiplier": 1.0}));
        // In format 1, the optimizer chose the schedule and the clipping.
        if let Some(kind) = self.settings.get("optimizer").and_then(|kind| OptimizerKind::deserialize(kind).ok()) {
            let OptimizerSettings { warmup, schedule, clip, .. } = OptimizerSettings::default_for(kind);
            implied = implied.with(json!({"warmup": warmup, "schedule": schedule, "clip": clip}));
        }
        Self { settings: implied.with(&self.settings).settings, ..self.clone() }
    }

    pub fn split_tokens(&self) -> Option<usize> {
        usize::deserialize(self.settings.get("split-tokens")?).ok()
    }

    pub fn precision(&self) -> Option<Precision> {
        Precision::deserialize(self.settings.get("precision")?).ok()
    }

    pub fn tuning(&self) -> Option<&str> {
        self.settings.get("tuning")?.as_str()
    }

    /// How this differs from the run that `first` began. A setting that only one of them knows is another release's.
    pub fn differences(&self, first: &Self, is_pretrained: bool) -> Vec<String> {
        let first = &first.with_implied_settings();
        let shown = |value: &Value| if value.is_null() { "unset".into() } else { value.to_string().replace('"', "") };
        let difference = |(name, now): (&String, &Value)| {
            let was = first.settings.get(name).filter(|&was| was != now && name != ENCODER)?;
            Some(format!("`{name}` was {}, not {}", shown(was), shown(now)))
        };
        let mut differences = Vec::from_iter(self.settings.iter().filter_map(difference));
        if self.data != first.data {
            differences.push("the data differs".into());
        }
        // These follow from all of the above too, so they tell something only where nothing else differs.
        if differences.is_empty() && (self.tokens, self.weights) != (first.tokens, first.weights) {
            differences.push(match [first, self].map(Self::encoder) {
                [was, now] if was != now && !first.legacy => format!("`{ENCODER}` was {was}, not {now}"),
                _ if !is_pretrained => "the word vectors or the starting weights differ".into(),
                _ => "the encoder's weights, config or tokenizer differ".into(),
            });
        }
        if first.legacy && (&self.data, self.tokens) != (&first.data, first.tokens) {
            differences.push(
                "if the data has a `split`, the release that began the run may have trained on its test rows".into(),
            );
        }
        differences
    }
}

fn checksum<T: bytemuck::Pod>(values: &[T]) -> u32 {
    crc32fast::hash(bytemuck::cast_slice(values))
}

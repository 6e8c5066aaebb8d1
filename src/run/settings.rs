//! What a user may choose about any run.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Options;
use super::options::{lossy_path, to_options};
use crate::engine::backend::Precision;
use crate::engine::{OptimizerKind, OptimizerSettings, RateSchedule};
use crate::{Error, Result};

/// How a kind of model is trained unless the user says otherwise.
#[derive(Clone, Copy)]
pub(crate) struct Defaults {
    pub epochs: usize,
    pub batch_size: usize,
    pub optimizer: OptimizerSettings,
    pub is_pretrained: bool,
}

/// The start, length and pace of a run of any task. What is `None` is the model's own default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
#[cfg_attr(feature = "cli", derive(clap::Args), command(next_help_heading = "Training"))]
#[non_exhaustive]
pub struct TrainingSettings {
    /// Start from the model in this folder: with its head and sizes if its task is the same, else with its encoder alone
    #[cfg_attr(feature = "cli", arg(long, value_name = "DIR"))]
    #[serde(serialize_with = "lossy_path")]
    pub init: Option<PathBuf>,
    /// Set no training rows aside for testing. A test split that the data gives is still scored
    #[cfg_attr(feature = "cli", arg(long))]
    pub no_test: bool,
    /// Passes over the training samples
    #[cfg_attr(feature = "cli", arg(long, value_name = "N"))]
    pub epochs: Option<usize>,
    /// Stop after this many steps, then evaluate and save
    #[cfg_attr(feature = "cli", arg(long, value_name = "N"))]
    pub max_steps: Option<usize>,
    /// Samples in a step
    #[cfg_attr(feature = "cli", arg(long, value_name = "N"))]
    pub batch_size: Option<usize>,
    /// Fixes the split, the samples, the initial weights, the order and the dropout
    #[cfg_attr(feature = "cli", arg(long, value_name = "S", default_value_t))]
    pub seed: u64,
    /// How the weights are updated. It changes neither the rate, the schedule nor the clipping
    #[cfg_attr(feature = "cli", arg(long, value_enum))]
    pub optimizer: Option<OptimizerKind>,
    /// The learning rate at its peak
    #[cfg_attr(feature = "cli", arg(long, value_name = "X"))]
    pub learning_rate: Option<f64>,
    /// How many times that rate the layers after a pretrained encoder learn at
    #[cfg_attr(feature = "cli", arg(long, value_name = "X"))]
    pub head_rate_multiplier: Option<f64>,
    /// The share of the steps over which the rate rises to its peak
    #[cfg_attr(feature = "cli", arg(long, value_name = "X"))]
    pub warmup: Option<f64>,
    /// What the rate does after its peak
    #[cfg_attr(feature = "cli", arg(long, value_enum))]
    pub schedule: Option<RateSchedule>,
    /// The largest norm of the gradients, or 0 for no clipping
    #[cfg_attr(feature = "cli", arg(long, value_name = "X"))]
    pub clip: Option<f64>,
    /// Weight decay; for adam, the weight of the parameters' squared norm in the loss. With another --optimizer it has that one's default, or 0 for adam on trained weights
    #[cfg_attr(feature = "cli", arg(long, alias = "l2", value_name = "X"))]
    pub weight_decay: Option<f64>,
    /// Keep a pretrained encoder's embeddings and lowest N layers fixed
    #[cfg_attr(feature = "cli", arg(long, value_name = "N"))]
    pub freeze: Option<usize>,
    /// Split a batch into microbatches of at most N tokens, and add up their gradients [default: what fits in memory]
    #[cfg_attr(feature = "cli", arg(long, value_name = "N"))]
    pub split_tokens: Option<usize>,
    /// A GPU's kernel configurations, as a run's settings.toml records them [default: what `wherefore tune` found]
    #[cfg_attr(feature = "cli", arg(long, value_name = "CHOICES"))]
    pub tuning: Option<String>,
}

/// The settings with every default filled in, as they are stored with a run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    /// The number of passes over the training samples.
    pub epochs: usize,
    /// The step that ends the run early, if any does.
    pub max_steps: Option<usize>,
    /// The number of samples in a step.
    pub batch_size: usize,
    /// The seed of everything random.
    pub seed: u64,
    /// The optimizer, with its schedule and clipping.
    pub optimizer: OptimizerSettings,
    /// The most tokens in a microbatch. By default it is `None` until the device is known.
    pub split_tokens: Option<usize>,
    /// The precision of the GEMMs. It is `None` until the device is known, and in models of formats 1 and 2.
    #[serde(default)]
    pub precision: Option<Precision>,
}

impl Recipe {
    /// The options that would give this recipe.
    pub(crate) fn options(self) -> Options {
        let OptimizerSettings { kind, learning_rate, head_rate_multiplier, weight_decay, warmup, schedule, clip } =
            self.optimizer;
        to_options(&json!({
            "epochs": self.epochs, "batch-size": self.batch_size, "split-tokens": self.split_tokens, "optimizer": kind,
            "learning-rate": learning_rate, "weight-decay": weight_decay, "warmup": warmup, "schedule": schedule,
            "clip": clip, "head-rate-multiplier": head_rate_multiplier,
        }))
    }
}

impl TrainingSettings {
    pub(crate) fn recipe(&self, model: Defaults) -> Result<Recipe> {
        let (usual, kind) = (model.optimizer, self.optimizer.unwrap_or(model.optimizer.kind));
        // Adam scales a penalty up to whole steps where there is no other gradient, which erases what was learned before
        // of the words that the data lacks.
        let would_erase = kind == OptimizerKind::Adam && (model.is_pretrained || self.init.is_some());
        let weight_decay = if would_erase { 0.0 } else { OptimizerSettings::default_for(kind).weight_decay };
        let optimizer = OptimizerSettings {
            kind,
            learning_rate: rate("learning-rate", self.learning_rate.unwrap_or(usual.learning_rate))?,
            head_rate_multiplier: rate(
                "head-rate-multiplier",
                self.head_rate_multiplier.unwrap_or(usual.head_rate_multiplier),
            )?,
            weight_decay: rate("weight-decay", self.weight_decay.unwrap_or(weight_decay))?,
            warmup: self.warmup.unwrap_or(usual.warmup),
            schedule: self.schedule.unwrap_or(usual.schedule),
            clip: rate("clip", self.clip.unwrap_or(usual.clip))?,
        };
        if !(0.0..=1.0).contains(&optimizer.warmup) {
            let share = optimizer.warmup;
            return Err(Error::Settings(format!(
                "`--warmup` is {share}, but must be a share of the steps, from 0 to 1"
            )));
        }
        let counts = [("epochs", self.epochs), ("batch-size", self.batch_size), ("split-tokens", self.split_tokens)];
        if let Some((name, _)) = counts.into_iter().find(|count| count.1 == Some(0)) {
            return Err(Error::Settings(format!("`--{name}` must be at least 1")));
        }
        Ok(Recipe {
            epochs: self.epochs.unwrap_or(model.epochs),
            max_steps: self.max_steps,
            batch_size: self.batch_size.unwrap_or(model.batch_size),
            seed: self.seed,
            optimizer,
            split_tokens: self.split_tokens,
            precision: None,
        })
    }
}

/// The value of the option `name`, if it is a rate or a weight.
pub(crate) fn rate(name: &str, value: f64) -> Result<f64> {
    if (0.0..=f32::MAX.into()).contains(&value) {
        return Ok(value);
    }
    Err(Error::Settings(format!("`--{name}` is {value}, but must be a finite number, at least 0")))
}

//! What a user may choose about a conditional run. The defaults are the paper's, except the joint model's.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::data::{FOLDS, Protocol};
use super::{ClauseEncoder, Config, Context, Objective, Words};
use crate::engine::{OptimizerKind, OptimizerSettings};
use crate::run::options::{lossy_path, negated, to_options};
use crate::run::settings::{Defaults, rate};
use crate::run::{Options, Recipe, TrainingSettings};
use crate::text::Encoding;
use crate::{Error, Result};

/// The name of the encoder that is not pretrained.
pub const LSTM: &str = "lstm";
/// The paper's n: how many samples of each kind a document gives.
pub const VARIANTS: usize = 2;
const JOINT_OBJECTIVE: Objective = Objective { label_weight: 1.0, mask_weight: 3.0, ..Objective::PAPER };
const TWINS_OBJECTIVE: Objective = Objective { mask_weight: 12.0, ..JOINT_OBJECTIVE };
const BILSTM: Defaults = Defaults {
    epochs: 30,
    batch_size: 128,
    optimizer: OptimizerSettings::default_for(OptimizerKind::Adam),
    is_pretrained: false,
};
const CLAUSE_BY_CLAUSE: Defaults =
    Defaults { optimizer: OptimizerSettings::default_for(OptimizerKind::Lamb), is_pretrained: true, ..BILSTM };
const JOINT: Defaults = Defaults {
    epochs: 2,
    batch_size: 16,
    optimizer: OptimizerSettings { learning_rate: 6e-5, ..OptimizerSettings::default_for(OptimizerKind::Adamw) },
    is_pretrained: true,
};
const TWINS: Defaults =
    Defaults { optimizer: OptimizerSettings { head_rate_multiplier: 10.0, ..JOINT.optimizer }, ..JOINT };

/// The parts and sizes of a conditional model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
#[cfg_attr(feature = "cli", derive(clap::Args), command(next_help_heading = "Model"))]
#[non_exhaustive]
pub struct ModelSettings {
    /// What turns a clause into a vector: `lstm`, or a pretrained checkpoint's folder or Hugging Face name
    #[cfg_attr(feature = "cli", arg(long, value_name = "MODEL", default_value = LSTM))]
    pub encoder: String,
    /// How the context reaches the classifier [default: attention, or joint with a pretrained encoder]
    #[cfg_attr(feature = "cli", arg(long, value_enum))]
    pub context: Option<Context>,
    /// The most tokens of a document that joint reads; it keeps the clauses nearest the pair [default: the encoder's limit]
    #[cfg_attr(feature = "cli", arg(long, value_name = "N"))]
    pub max_length: Option<usize>,
    /// Leave out the mask that finds condition clauses
    #[cfg_attr(feature = "cli", arg(long = "no-mask", action = clap::ArgAction::SetFalse))]
    #[serde(rename = "no-mask", with = "negated")]
    pub mask: bool,
    /// Leave out the prediction without context, and its aggregation
    #[cfg_attr(feature = "cli", arg(long = "no-aggregate", action = clap::ArgAction::SetFalse))]
    #[serde(rename = "no-aggregate", with = "negated")]
    pub aggregate: bool,
    /// Hidden size of each direction of a BiLSTM, and half the width of a clause's vector
    #[cfg_attr(feature = "cli", arg(long, alias = "hidden-size", value_name = "N", default_value_t = Config::PAPER.hidden_size))]
    pub hidden: usize,
    /// The width of the word vectors.
    #[cfg_attr(feature = "cli", arg(help = format!("Width of the word vectors [default: {}, or that of --vectors]", Words::PAPER.embedding_size)))]
    #[cfg_attr(feature = "cli", arg(long, value_name = "N"))]
    pub embedding_size: Option<usize>,
    /// Heads of the attention over the context
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", default_value_t = Config::PAPER.heads))]
    pub heads: usize,
    /// Dropout rate on the word vectors, or on a pretrained encoder's output
    #[cfg_attr(feature = "cli", arg(long, value_name = "X", default_value_t = Config::PAPER.dropout))]
    pub dropout: f64,
    /// A word2vec file, text or binary; without one, the vectors are learned
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE"))]
    #[serde(serialize_with = "lossy_path")]
    pub vectors: Option<PathBuf>,
    /// The encoding of --vectors, if it is not that of the data
    #[cfg_attr(feature = "cli", arg(long, value_name = "LABEL"))]
    pub vectors_encoding: Option<Encoding>,
    /// Go on training the vectors of --vectors, which are otherwise frozen
    #[cfg_attr(feature = "cli", arg(long))]
    pub tune_vectors: bool,
}

impl ModelSettings {
    /// Reads the vectors in the data's encoding, unless they have their own.
    pub fn with_encoding(self, encoding: Encoding) -> Self {
        Self { vectors_encoding: self.vectors_encoding.or(self.vectors.as_ref().map(|_| encoding)), ..self }
    }
}

impl Default for ModelSettings {
    fn default() -> Self {
        let Config { mask, aggregate, hidden_size: hidden, heads, dropout, .. } = Config::PAPER;
        Self {
            encoder: LSTM.into(),
            context: None,
            max_length: None,
            mask,
            aggregate,
            hidden,
            embedding_size: None,
            heads,
            dropout,
            vectors: None,
            vectors_encoding: None,
            tune_vectors: false,
        }
    }
}

/// Which samples are trained and tested on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
#[cfg_attr(feature = "cli", derive(clap::Args), command(next_help_heading = "Samples"))]
#[non_exhaustive]
pub struct Sampling {
    /// How the data is split into five folds
    #[cfg_attr(feature = "cli", arg(long, value_enum, default_value_t))]
    pub protocol: Protocol,
    /// The fold to test on, from 0 to 4, unless the data gives a test part
    #[cfg_attr(feature = "cli", arg(long, value_name = "K", default_value_t))]
    pub fold: usize,
    /// Samples of each kind to make from each document
    #[cfg_attr(feature = "cli", arg(short = 'n', long, value_name = "N", default_value_t = VARIANTS))]
    pub variants: usize,
    /// Draw the training samples anew for each epoch; this needs --protocol grouped
    #[cfg_attr(feature = "cli", arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true"))]
    pub fresh_samples: Option<bool>,
    /// Train a joint model on samples whose splicing says nothing of their label, and choose its epoch and threshold with each kind of sample counting equally; this needs --protocol grouped
    #[cfg_attr(feature = "cli", arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true"))]
    pub balanced_samples: Option<bool>,
    /// Keep a document's samples in one batch, and have a pretrained encoder read each of its distinct clauses once
    #[cfg_attr(feature = "cli", arg(long))]
    pub share_clauses: bool,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            protocol: Protocol::default(),
            fold: 0,
            variants: VARIANTS,
            fresh_samples: None,
            balanced_samples: None,
            share_clauses: false,
        }
    }
}

/// What is learned, and how its probabilities become answers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
#[cfg_attr(feature = "cli", derive(clap::Args), command(next_help_heading = "Loss"))]
#[non_exhaustive]
pub struct LossSettings {
    /// Weight of the label's loss, the paper's eta
    #[cfg_attr(feature = "cli", arg(long, value_name = "X"))]
    pub label_weight: Option<f64>,
    /// Weight of the mask's loss, the paper's tau
    #[cfg_attr(feature = "cli", arg(long, value_name = "X"))]
    pub mask_weight: Option<f64>,
    /// Drop the loss on the prediction without context
    #[cfg_attr(feature = "cli", arg(long = "no-without-context-loss", action = clap::ArgAction::SetFalse))]
    #[serde(rename = "no-without-context-loss", with = "negated")]
    pub without_context_loss: bool,
    /// Add a loss on the prediction with context
    #[cfg_attr(feature = "cli", arg(long))]
    pub with_context_loss: bool,
    /// Teach the prediction without context that a pair with a replaced emotion is not causal
    #[cfg_attr(feature = "cli", arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true"))]
    pub reject_wrong_pairs: Option<bool>,
    /// Choose both thresholds on the development data, in place of the paper's
    #[cfg_attr(feature = "cli", arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true"))]
    pub tune_thresholds: Option<bool>,
}

impl Default for LossSettings {
    fn default() -> Self {
        let Objective { without_context_loss, with_context_loss, .. } = Objective::PAPER;
        Self {
            label_weight: None,
            mask_weight: None,
            without_context_loss,
            with_context_loss,
            reject_wrong_pairs: None,
            tune_thresholds: None,
        }
    }
}

/// The options of `wherefore train conditional`, with the same defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[non_exhaustive]
pub struct Settings {
    /// The model's parts and sizes.
    #[cfg_attr(feature = "cli", command(flatten))]
    #[serde(flatten)]
    pub model: ModelSettings,
    /// Which samples it is trained and tested on.
    #[cfg_attr(feature = "cli", command(flatten))]
    #[serde(flatten)]
    pub sampling: Sampling,
    /// Where training starts, how long it lasts and how fast it goes.
    #[cfg_attr(feature = "cli", command(flatten))]
    #[serde(flatten)]
    pub training: TrainingSettings,
    /// The loss, and how probabilities become answers.
    #[cfg_attr(feature = "cli", command(flatten))]
    #[serde(flatten)]
    pub objective: LossSettings,
}

/// The settings with every default filled in.
pub(crate) struct Plan {
    pub recipe: Recipe,
    /// The config before the data or a checkpoint has set its vocabulary and slots.
    pub config: Config,
    pub objective: Objective,
    pub fresh_samples: bool,
    pub balanced_samples: bool,
    pub reject_wrong_pairs: bool,
    pub tune_thresholds: bool,
}

impl Plan {
    /// The values of the settings whose defaults depend on others.
    pub fn options(&self) -> Options {
        let Self { recipe, config, objective, fresh_samples, balanced_samples, reject_wrong_pairs, tune_thresholds } =
            self;
        let mut options = recipe.options();
        options.extend(to_options(&json!({
            "context": config.context, "label-weight": objective.label_weight, "mask-weight": objective.mask_weight,
            "fresh-samples": fresh_samples, "balanced-samples": balanced_samples,
            "reject-wrong-pairs": reject_wrong_pairs, "tune-thresholds": tune_thresholds,
        })));
        options
    }
}

impl ModelSettings {
    pub(crate) fn context(&self) -> Context {
        self.context.unwrap_or(if self.encoder == LSTM { Config::PAPER.context } else { Context::Joint })
    }
}

impl Settings {
    /// The settings as `origin.json` records them. The vectors' checksum stands for their file, wherever it is.
    pub(super) fn identity(&self) -> Options {
        let entry = |(name, value): (String, serde_json::Value)| match &*name {
            "vectors" | "vectors-encoding" => None,
            "no-mask" | "no-aggregate" | "no-without-context-loss" => Some((name[3..].into(), (value == false).into())),
            _ => Some((name, value)),
        };
        to_options(self).into_iter().filter_map(entry).collect()
    }

    fn contradiction(&self) -> Option<&'static str> {
        let Self { model, sampling, training, .. } = self;
        let (pretrained, context) = (model.encoder != LSTM, model.context());
        let joint = context == Context::Joint;
        let rules = [
            (
                pretrained && (model.vectors.is_some() || model.embedding_size.is_some()),
                "`--vectors` and `--embedding-size` are for `--encoder lstm`",
            ),
            (
                model.heads != 1 && !joint && context != Context::Attention,
                "`--heads` is for `--context attention` and `joint`",
            ),
            (
                !pretrained && training.freeze.is_some(),
                "`--freeze` is for a pretrained encoder: give one with `--encoder`",
            ),
            (
                !pretrained && training.head_rate_multiplier.is_some_and(|multiplier| multiplier != 1.0),
                "`--head-rate-multiplier` is for a pretrained encoder: give one with `--encoder`",
            ),
            (
                model.vectors.is_none() && (model.tune_vectors || model.vectors_encoding.is_some()),
                "`--tune-vectors` and `--vectors-encoding` need `--vectors`",
            ),
            (!joint && model.max_length.is_some(), "`--max-length` is for `--context joint`"),
            (
                sampling.share_clauses && (joint || !pretrained),
                "`--share-clauses` is for a pretrained encoder with `--context concat`, `bilstm` or `attention`",
            ),
            (
                sampling.fresh_samples == Some(true) && sampling.protocol == Protocol::Paper,
                "`--fresh-samples` needs `--protocol grouped`, or they would be drawn from the test documents",
            ),
            (
                sampling.balanced_samples == Some(true) && (!joint || sampling.protocol == Protocol::Paper),
                "`--balanced-samples` is for `--context joint` under `--protocol grouped`",
            ),
        ];
        rules.into_iter().find_map(|(broken, rule)| broken.then_some(rule))
    }

    pub(crate) fn plan(&self) -> Result<Plan> {
        let Self { model, sampling, training, objective: loss } = self;
        let (pretrained, joint) = (model.encoder != LSTM, model.context() == Context::Joint);
        if sampling.fold >= FOLDS {
            return Err(Error::Settings(format!("`--fold` is {}, but must be from 0 to {}", sampling.fold, FOLDS - 1)));
        } else if let Some(rule) = self.contradiction() {
            return Err(Error::Settings(rule.into()));
        }
        let draws_its_own = joint && sampling.protocol == Protocol::Grouped;
        let balanced_samples = sampling.balanced_samples.unwrap_or(draws_its_own);
        let (usual, defaults) = match (pretrained, joint, balanced_samples) {
            (false, ..) => (Objective::PAPER, BILSTM),
            (true, false, _) => (Objective::PAPER, CLAUSE_BY_CLAUSE),
            (true, true, false) => (JOINT_OBJECTIVE, JOINT),
            (true, true, true) => (TWINS_OBJECTIVE, TWINS),
        };
        let objective = Objective {
            label_weight: rate("label-weight", loss.label_weight.unwrap_or(usual.label_weight))?,
            mask_weight: rate("mask-weight", loss.mask_weight.unwrap_or(usual.mask_weight))?,
            without_context_loss: loss.without_context_loss,
            with_context_loss: loss.with_context_loss,
        };
        let (embedding_size, frozen_embedding) = (
            model.embedding_size.unwrap_or(Words::PAPER.embedding_size),
            model.vectors.is_some() && !model.tune_vectors,
        );
        let config = Config {
            encoder: ClauseEncoder::Words(Words { embedding_size, frozen_embedding, ..Words::PAPER }),
            context: model.context(),
            mask: model.mask,
            aggregate: model.aggregate,
            hidden_size: model.hidden,
            heads: model.heads,
            dropout: model.dropout,
            window: model.max_length,
            ..Config::PAPER
        };
        if pretrained { config.validate_head() } else { config.validate() }?;
        Ok(Plan {
            recipe: training.recipe(defaults)?,
            config,
            objective,
            fresh_samples: sampling.fresh_samples.unwrap_or(draws_its_own),
            balanced_samples,
            reject_wrong_pairs: loss.reject_wrong_pairs.unwrap_or(joint),
            tune_thresholds: loss.tune_thresholds.unwrap_or(joint),
        })
    }
}

//! What a user may choose about a run. The defaults are the paper's.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::AdamSettings;
use crate::data::{FOLDS, Protocol};
use crate::models::conditional::{Config, Context, Objective};
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args), command(next_help_heading = "Model"))]
pub struct ModelSettings {
    /// How the context reaches the classifier
    #[cfg_attr(feature = "cli", arg(long, value_enum, default_value_t = Self::DEFAULT.context))]
    pub context: Context,
    /// Leave out the mask that finds condition clauses
    #[cfg_attr(feature = "cli", arg(long = "no-mask", action = clap::ArgAction::SetFalse))]
    pub mask: bool,
    /// Leave out the prediction without context, and its aggregation
    #[cfg_attr(feature = "cli", arg(long = "no-aggregate", action = clap::ArgAction::SetFalse))]
    pub aggregate: bool,
    /// Hidden size of each direction of a BiLSTM
    #[cfg_attr(feature = "cli", arg(long, alias = "hidden-size", value_name = "N", default_value_t = Self::DEFAULT.hidden))]
    pub hidden: usize,
    /// Width of the word vectors [default: 200, or that of --vectors]
    #[cfg_attr(feature = "cli", arg(long, value_name = "N"))]
    pub embedding_size: Option<usize>,
    /// Heads of the attention over the context
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", default_value_t = Self::DEFAULT.heads))]
    pub heads: usize,
    /// Dropout rate on the word vectors
    #[cfg_attr(feature = "cli", arg(long, value_name = "X", default_value_t = Self::DEFAULT.dropout))]
    pub dropout: f64,
    /// A word2vec file, text or binary; without one, the vectors are learned
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE"))]
    pub vectors: Option<PathBuf>,
    /// Go on training the vectors of --vectors, which are otherwise frozen
    #[cfg_attr(feature = "cli", arg(long, requires = "vectors"))]
    pub tune_vectors: bool,
}

impl ModelSettings {
    pub const DEFAULT: Self = Self {
        context: Config::PAPER.context,
        mask: true,
        aggregate: true,
        hidden: Config::PAPER.hidden_size,
        embedding_size: None,
        heads: Config::PAPER.heads,
        dropout: Config::PAPER.dropout,
        vectors: None,
        tune_vectors: false,
    };

    /// The model, before the data has set its vocabulary and slots.
    pub(super) fn config(&self) -> Config {
        Config {
            context: self.context,
            mask: self.mask,
            aggregate: self.aggregate,
            hidden_size: self.hidden,
            embedding_size: self.embedding_size.unwrap_or(Config::PAPER.embedding_size),
            heads: self.heads,
            dropout: self.dropout,
            frozen_embedding: self.vectors.is_some() && !self.tune_vectors,
            ..Config::PAPER
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args), command(next_help_heading = "Training"))]
pub struct Settings {
    /// How the data is split into five folds
    #[cfg_attr(feature = "cli", arg(long, value_enum, default_value_t = Self::DEFAULT.protocol))]
    pub protocol: Protocol,
    /// The fold to test on, from 0 to 4
    #[cfg_attr(feature = "cli", arg(long, value_name = "K", default_value_t = Self::DEFAULT.fold))]
    pub fold: usize,
    /// Samples of each kind to make from each document
    #[cfg_attr(feature = "cli", arg(short = 'n', long, value_name = "N", default_value_t = Self::DEFAULT.variants))]
    pub variants: usize,
    /// Passes over the training samples
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", default_value_t = Self::DEFAULT.epochs))]
    pub epochs: usize,
    /// Stop after this many steps, then evaluate and save
    #[cfg_attr(feature = "cli", arg(long, value_name = "N"))]
    pub max_steps: Option<usize>,
    /// Samples in a step
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", default_value_t = Self::DEFAULT.batch_size))]
    pub batch_size: usize,
    /// Fixes the split, the samples, the initial weights, the order and the dropout
    #[cfg_attr(feature = "cli", arg(long, value_name = "S", default_value_t = Self::DEFAULT.seed))]
    pub seed: u64,
    #[cfg_attr(feature = "cli", command(flatten))]
    pub optimizer: AdamSettings,
    #[cfg_attr(feature = "cli", command(flatten))]
    pub objective: Objective,
    #[cfg_attr(feature = "cli", command(flatten))]
    pub model: ModelSettings,
}

impl Settings {
    pub const DEFAULT: Self = Self {
        protocol: Protocol::Grouped,
        fold: 0,
        variants: 2,
        epochs: 30,
        max_steps: None,
        batch_size: 128,
        seed: 0,
        optimizer: AdamSettings::PAPER,
        objective: Objective::PAPER,
        model: ModelSettings::DEFAULT,
    };

    pub fn validate(&self) -> Result<()> {
        let rates = [
            ("learning-rate", self.optimizer.learning_rate),
            ("l2", self.optimizer.l2),
            ("label-weight", self.objective.label_weight),
            ("mask-weight", self.objective.mask_weight),
        ];
        let problem =
            if let Some((name, rate)) = rates.into_iter().find(|(_, rate)| !(0.0..=f32::MAX.into()).contains(rate)) {
                format!("`--{name}` is {rate}, but must be a finite number, at least 0")
            } else if let Some((name, _)) =
                [("epochs", self.epochs), ("batch-size", self.batch_size)].into_iter().find(|count| count.1 == 0)
            {
                format!("`--{name}` must be at least 1")
            } else if self.fold >= FOLDS {
                format!("`--fold` is {}, but must be from 0 to {}", self.fold, FOLDS - 1)
            } else {
                return self.model.config().validate();
            };
        Err(Error::Settings(problem))
    }
}

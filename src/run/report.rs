//! What a run tells its caller, as it goes and at its end.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Examples, Options, Scores};
use crate::engine::backend::Precision;

/// What a run tells its caller as it goes. Steps and epochs count from 1.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Event {
    /// Something that the user should know.
    Note(String),
    /// The state of training, about five times a second.
    #[non_exhaustive]
    Progress {
        /// The step just taken.
        step: usize,
        /// The number of steps in the run.
        steps: usize,
        /// The current epoch.
        epoch: usize,
        /// The mean loss of the epoch so far.
        loss: f64,
        /// The speed of training.
        samples_per_second: f64,
    },
    /// A logging interval has ended. This is sent only if the intervals are shorter than an epoch.
    Stretch(Stretch),
    /// An epoch has ended, and been scored.
    Epoch(Epoch),
}

/// A logging interval, which is a tenth of a run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stretch {
    /// The interval's last step.
    pub step: usize,
    /// The mean loss of its steps.
    pub loss: f64,
}

/// One pass over the training samples.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Epoch {
    /// The epoch's number, counting from 1.
    pub epoch: usize,
    /// The mean loss of its steps, without any penalty on the parameters.
    pub loss: f64,
    /// Its scores on the development data.
    pub development: Scores,
}

/// A run's `metrics.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The model's name, as in its paper's tables.
    pub variant: String,
    /// The best epoch's scores on the test data. Without any, they are NaN here and `null` in JSON.
    #[serde(serialize_with = "null_if_untested", deserialize_with = "untested_if_null")]
    pub test: Scores,
    /// `baselines`, with `kinds` and `thresholds` for a conditional model and `errors` for a direction model.
    #[serde(flatten)]
    pub comparisons: Map<String, Value>,
    /// The speed of the training steps after the first, without evaluation.
    pub samples_per_second: f64,
    /// Where the time went.
    pub seconds: Seconds,
    /// The name of the GPU or CPU.
    pub device: String,
    /// The precision that the run computed in.
    pub precision: Precision,
    /// The number of steps that were taken.
    pub steps: usize,
    /// The epoch that was tested and saved, counting from 1.
    pub best_epoch: usize,
    /// How the data was split.
    pub samples: SampleCounts,
    /// Each epoch's loss and development scores, in order.
    pub epochs: Vec<Epoch>,
    /// The loss over each tenth of the run.
    pub losses: Vec<Stretch>,
    /// Every [`Event::Note`], with a word such as `DATA` in the place of each path.
    pub notes: Vec<String>,
    /// A few test samples with their predictions. They quote the data, so they are not saved.
    #[serde(skip)]
    pub examples: Examples,
    /// A JSON line for each test sample, as in `test_predictions.jsonl`. It is empty if the run had finished already.
    #[serde(skip)]
    pub test_predictions: String,
    /// The run's settings, without any paths. It is empty if the run had finished already.
    #[serde(skip)]
    pub options: Options,
}

fn null_if_untested<S: serde::Serializer>(scores: &Scores, serializer: S) -> Result<S::Ok, S::Error> {
    Some(scores).filter(|scores| !scores.accuracy.is_nan()).serialize(serializer)
}

fn untested_if_null<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Scores, D::Error> {
    Option::deserialize(deserializer).map(|scores| scores.unwrap_or(Scores::UNTESTED))
}

/// Where a run's wall time went, once its data was read.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Seconds {
    /// The time until the end of the first step, which compiles the kernels.
    pub start_up: f64,
    /// The time of the other steps.
    pub steps: f64,
    /// The time to score the development and the test data.
    pub evaluation: f64,
    /// The time to write checkpoints.
    pub checkpoints: f64,
    /// The time to write the model.
    pub saving: f64,
}

impl Seconds {
    /// The sum of all five times.
    pub fn total(self) -> f64 {
        self.start_up + self.steps + self.evaluation + self.checkpoints + self.saving
    }
}

/// How many samples each data split has.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SampleCounts {
    /// The number that the model learns from.
    pub train: usize,
    /// The number that choose the best epoch.
    pub development: usize,
    /// The number that give the final scores.
    pub test: usize,
}

//! Conditional causality: does this cause evoke this emotion in this context, and which clauses are the condition?

mod backprop;
mod batch;
mod config;
mod gradcheck;
mod inference;
mod model;
mod prediction;
mod predictor;
mod self_check;
mod word_encoder;

pub use backprop::Backprop;
pub use batch::{Batch, Batcher, Capacity};
pub use config::{Config, Context, Objective};
pub use gradcheck::check_gradients;
pub use inference::Inference;
pub use model::Model;
pub use prediction::{Prediction, Verdict};
pub use predictor::{Predictor, SavedConfig, VOCABULARY};
pub use self_check::self_check;

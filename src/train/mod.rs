//! The training loop, the optimizers and the metrics.

pub mod bench;
pub mod conditional;
pub mod direction;
pub mod metrics;
mod optimizer;
mod run;
mod settings;
mod task;
mod trainer;

pub use optimizer::OptimizerSettings;
pub use run::{Epoch, Event, Report, Stretch, train};
pub use settings::{Recipe, TrainingSettings};
pub use task::Task;
pub use trainer::Trainer;

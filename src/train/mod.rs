//! The training loop, the optimizer and the metrics.

mod adam;
pub mod bench;
pub mod metrics;
mod run;
mod settings;
mod task;
mod trainer;

pub use adam::AdamSettings;
pub use run::{Epoch, Event, Report, train};
pub use settings::{ModelSettings, Settings};
pub use trainer::Trainer;

//! What the tasks that read raw text share: one pointer network over windows of words or clauses, and how it is trained.
//!
//! A *unit* is a word or a clause. Each has some *tags*, which are yes or no. The first tag says whether the unit is an
//! *anchor*, and each anchor points at other units of its window, once for each *head*.

mod batch;
mod model;
mod pointer;
#[cfg(test)]
pub(super) mod pytorch_test;
mod reader;
mod settings;
mod split;
#[cfg(test)]
mod testing;
mod training;
mod windows;

pub use batch::{Batch, Window, Windows};
pub use model::{Net, Output, Workspace};
pub use pointer::Shape;
pub(super) use reader::{Reader, Spelling};
pub use settings::Settings;
pub use training::State;
pub(super) use training::{Extraction, best_threshold, keep_scorable, prepare, thresholds_of};
pub(super) use windows::Unit;

//! A GPU engine that trains and runs models of cause and effect in text.
//!
//! A [`Run`] trains a model and saves it in a folder. A [`Model`] opens that, and predicts for raw text
//! ([`Passage`], [`Story`]) or for marked text ([`Document`], [`Relation`]). [`engine`] has the layers, the optimizers and the
//! training step, for a model of your own. Each uses an NVIDIA GPU if there is one, and else the CPU.
//! Nothing here prints, exits, or panics on bad input.
//!
//! ```
//! use std::ops::ControlFlow;
//! use wherefore::{ConditionalSettings, DeviceOptions, Document, Encoding, Model, Run};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! let mut run = Run::new(folder.path());
//! run.device = DeviceOptions::cpu();
//! let mut settings = ConditionalSettings::default();
//! settings.training.max_steps = Some(2);
//! let demo = wherefore::read_documents("demo", Encoding::UTF_8)?;
//! run.train_conditional(&demo.documents, &settings, |_event| ControlFlow::Continue(()))?;
//!
//! let model = Model::open(&run.folder, run.device)?;
//! let clauses = ["Mia is allergic to shellfish", "the dinner was all seafood", "she felt let down"];
//! let answers = model.predict(&[Document::new(clauses, 2, [1])?])?;
//! assert!((0.0..=1.0).contains(&answers.predictions[0].probability));
//! # Ok::<(), wherefore::Error>(())
//! ```
//!
//! | Default feature | Adds |
//! |---|---|
//! | `segment` | cutting Chinese that has no spaces into words, for the BiLSTM |
//! | `download` | checkpoints by their Hugging Face names, `conditional-ecpe` and `causal-news` |
//! | `convert` | reading CSV files and spreadsheets |
//! | `unpack` | reading files that are compressed with gzip, bzip2 or xz |
//! | `pickle` | reading checkpoints that have only a `pytorch_model.bin` |
//! | `cli` | the `wherefore` command |

#![warn(missing_docs)]

// The commands name the library as any other program does.
#[cfg(feature = "cli")]
extern crate self as wherefore;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod engine;
mod error;
pub mod files;
mod memory;
pub mod run;
pub mod tasks;
#[cfg(test)]
mod testing;
pub mod text;

pub use engine::backend::{DeviceChoice, DeviceOptions, Precision};
pub use engine::{OptimizerKind as Optimizer, RateSchedule};
pub use error::{Error, Result};
pub use memory::CommandAllocator;
pub use run::{
    Answers, Epoch, Event, Input, LineError, MaskScores, Mode, Report, Run, SampleCounts, Scores, Seconds, Stretch,
    TrainingSettings,
};
pub use tasks::conditional::data::{
    Corpus, Document, Kind as SampleKind, Protocol, load as read_documents, parse as parse_documents,
};
pub use tasks::conditional::{
    Context, LossSettings, ModelSettings, Prediction as DocumentPrediction, Sampling, Settings as ConditionalSettings,
};
pub use tasks::direction::Settings as DirectionSettings;
pub use tasks::direction::crest::{
    Direction, Grouping, Offsets, Prediction as RelationPrediction, Relation, Target, load as read_relations,
    parse as parse_relations,
};
pub use tasks::extraction::Settings as ExtractionSettings;
pub use tasks::pairs::{Pair, Prediction as StoryPrediction, Story};
pub use tasks::spans::{CausalRelation, Passage, Prediction as PassagePrediction, TextSpan};
pub use tasks::{Model, TaskKind as Task, export_encoder};
pub use text::{Encoding, Id, Origin, Part};

/// Has rustdoc compile the manual's examples.
#[cfg(doctest)]
#[doc = concat!(include_str!("../docs/embedding.md"), include_str!("../docs/engine.md"), include_str!("../docs/tasks.md"))]
struct Manual;

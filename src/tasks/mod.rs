//! The tasks, one folder each: its data, batches, network, metrics and settings, behind [`Task`].
//!
//! A new task takes a variant of [`TaskKind`], a place in [`TaskKind::ALL`], and a line in [`with_task`](crate::with_task).

pub mod conditional;
pub mod direction;
mod export;
pub mod extraction;
mod model;
pub mod pairs;
pub mod spans;
mod stream;

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::export::export_encoder;
pub use self::model::Model;
pub use self::stream::{AnsweredLines, Source, Streaming};
use crate::run::folder::{CONFIG, read_task};
use crate::run::options::{Merged, from_options};
use crate::run::{Event, Job, Options, Report, Task, Trained};
use crate::text::Stored;
use crate::{Error, Result};

/// What a model does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TaskKind {
    /// Says whether a document's cause evokes its emotion, and which clauses are the condition.
    Conditional,
    /// Says which of a relation's spans is the cause, or whether the relation is causal.
    Direction,
    /// Finds each emotion in raw text, with its category and the clauses that cause it.
    Pairs,
    /// Says whether raw text states a cause, and finds each cause, effect and signal.
    Spans,
}

/// Evaluates an expression with a name for the [`Task`](crate::run::Task) type of a [`TaskKind`].
#[macro_export]
macro_rules! with_task {
    ($kind:expr, $task:ident => $body:expr) => {
        $crate::with_task! { @ $kind, $task, $body,
            conditional::Conditional,
            direction::Direction,
            pairs::Pairs,
            spans::Spans,
        }
    };
    (@ $kind:expr, $task:ident, $body:expr, $($folder:ident::$name:ident,)*) => {
        match $kind {
            $($crate::tasks::TaskKind::$name => {
                type $task = $crate::tasks::$folder::$name;
                $body
            })*
            #[allow(unreachable_patterns, reason = "only other crates need this arm")]
            _ => unreachable!("every task is listed"),
        }
    };
}

impl TaskKind {
    /// Every task.
    pub const ALL: &[Self] = &[Self::Conditional, Self::Direction, Self::Pairs, Self::Spans];

    /// The task of the model in a folder.
    pub fn of_model<'a>(folder: impl Into<Stored<'a>>) -> Result<Self> {
        let folder = &folder.into();
        Self::deserialize(read_task(folder)?)
            .map_err(|error| Error::file(&folder.join(CONFIG), format!("`task`: {error}")))
    }

    /// Its name on the command line and in `config.json`.
    pub fn name(self) -> &'static str {
        with_task!(self, T => T::NAME)
    }

    /// Trains as `wherefore train` does with these options, except that it writes no page.
    pub fn train(self, options: &Options, on_event: impl FnMut(Event) -> ControlFlow<()> + Send) -> Result<Report> {
        with_task!(self, T => {
            let Merged { first: job, second: settings } = from_options::<Merged<Job, <T as Task>::Settings>>(options)?;
            job.run(&settings)?.train_with(|_, how| {
                how.given = options.keys().cloned().collect();
                job.sources.prepare::<T>(&settings, how)
            }, on_event)
        })
    }
}

/// Opens the model that `--init` names, whatever its task is.
fn open_init(folder: Option<&Path>) -> Result<Option<Arc<Trained>>> {
    folder.map(|folder| open_trained(folder).map(Arc::new)).transpose()
}

fn open_trained(folder: &Path) -> Result<Trained> {
    with_task!(TaskKind::of_model(folder)?, T => Trained::open::<T>(folder))
}

//! Starts a training run: from rows in memory, or from the options of `wherefore train`.

use std::borrow::Borrow;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::options::{Merged, lossy_path, to_options};
use super::{Event, Fingerprint, Input, Options, Preparation, Prepared, Report, Task, train};
use crate::engine::backend::{Device, DeviceOptions};
use crate::text::{Encoding, Part};
use crate::{Error, Result};

/// Where a training run computes, and where it is kept.
///
/// A run obeys each row's `split`, takes any missing split from the training rows, trains, keeps the epoch that is best on
/// the development data, tests it, and saves it for [`Model::open`](crate::Model::open). It calls `on_event` as it goes,
/// on one of its own threads. If that returns [`ControlFlow::Break`], the run writes a checkpoint that [`Mode::Resume`]
/// goes on from, and ends with [`Error::Stopped`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Run {
    /// The folder for the checkpoint, the model and its metrics.
    pub folder: PathBuf,
    /// What to do about a run that is in the folder already.
    pub mode: Mode,
    /// Where to compute.
    pub device: DeviceOptions,
    /// Writes `report.html` and `metrics.csv` in the folder that it is given, so that they are saved with the model.
    pub write_pages: Option<fn(&Path, &Report) -> Result<()>>,
    /// The options that repeat the run, for `settings.toml`. The run fills in those that are null.
    pub(super) options: Option<Options>,
}

/// What to do about a run that is in the folder already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Refuse to start.
    #[default]
    Fresh,
    /// Start again. A model stays until the new one is complete, and a file that no run wrote is never replaced.
    Overwrite,
    /// Go on from its checkpoint, or leave it be if it has finished. It must have the same data and settings.
    Resume,
}

impl Run {
    /// A fresh run on the default device.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        let (mode, device) = Default::default();
        Self { folder: folder.into(), mode, device, write_pages: None, options: None }
    }

    /// Trains a model of the task that takes these rows.
    pub fn train<I: Input>(
        &self,
        rows: &[I],
        settings: &<I::Task as Task>::Settings,
        on_event: impl FnMut(Event) -> ControlFlow<()> + Send,
    ) -> Result<Report> {
        rows.iter().try_for_each(I::validate)?;
        self.train_with(|_, how| I::Task::prepare(rows, settings, how), on_event)
    }

    /// Opens the device, and then prepares and trains on its threads.
    pub fn train_with<T: Task, P: Borrow<Prepared<T>>>(
        &self,
        prepare: impl FnOnce(&Device, &mut Preparation) -> Result<P> + Send,
        mut on_event: impl FnMut(Event) -> ControlFlow<()> + Send,
    ) -> Result<Report> {
        let (resumed, mut options) = (self.resumed(), self.device);
        // A run keeps its precision, whatever the default is on this machine.
        options.precision = options.precision.or(resumed.as_ref().and_then(Fingerprint::precision));
        let (device, legacy) = (Device::open(options)?, resumed.as_ref().is_some_and(|first| first.legacy));
        let resumed = resumed.map(|first| first.with_implied_settings().settings);
        device.pool()?.install(move || {
            let prepared = prepare(&device, &mut Preparation { legacy, resumed, ..Default::default() })?;
            train(&device, prepared.borrow(), Some(self), &mut on_event)
        })
    }
}

/// The options of `wherefore train` that are the same in every task: where the data, the run and the work are.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[non_exhaustive]
pub struct Job {
    /// Where the data is.
    #[cfg_attr(feature = "cli", command(flatten))]
    #[serde(flatten)]
    pub sources: Sources,
    /// The folder to save the model and its metrics in
    #[cfg_attr(feature = "cli", arg(long, value_name = "DIR"))]
    #[serde(serialize_with = "lossy_path")]
    pub out: Option<PathBuf>,
    /// Start again, and replace any model in --out once the new one is complete
    #[cfg_attr(feature = "cli", arg(long))]
    pub overwrite: bool,
    /// Go on with the run in --out from its last checkpoint, or start it if it has none
    #[cfg_attr(feature = "cli", arg(long, conflicts_with = "overwrite"))]
    pub resume: bool,
    /// Where to compute.
    #[cfg_attr(feature = "cli", command(flatten))]
    #[serde(flatten)]
    pub device: DeviceOptions,
}

impl Job {
    /// The run that these options describe. It will record them, and the task's `settings`, in `settings.toml`.
    pub fn run(&self, settings: &impl Serialize) -> Result<Run> {
        let mode = match (self.overwrite, self.resume) {
            (true, true) => return Err(Error::Settings("`--overwrite` contradicts `--resume`".into())),
            (true, false) => Mode::Overwrite,
            (false, true) => Mode::Resume,
            (false, false) => Mode::Fresh,
        };
        let mut options = to_options(&Merged { first: self, second: settings });
        // A run that is repeated from its settings must not take the place of the first.
        options.retain(|name, _| !["out", "overwrite", "resume"].contains(&name.as_str()));
        Ok(Run { mode, device: self.device, options: Some(options), ..Run::new(required("out", &self.out)?) })
    }
}

fn required<'a>(option: &str, path: &'a Option<PathBuf>) -> Result<&'a Path> {
    path.as_deref().ok_or_else(|| Error::Settings(format!("`--{option}` is required")))
}

/// Where a run's data is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
#[cfg_attr(feature = "cli", derive(clap::Args), command(about = None, long_about = None))]
#[non_exhaustive]
pub struct Sources {
    /// The labelled data: a file, a corpus folder, `demo` (built in), or `conditional-ecpe` or `causal-news` (downloaded). A row's `split` is obeyed
    #[cfg_attr(feature = "cli", arg(long))]
    #[serde(serialize_with = "lossy_path")]
    pub data: Option<PathBuf>,
    /// Choose the epoch on this file [default: the rows that `split` names, or else some of the training rows]
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE"))]
    #[serde(serialize_with = "lossy_path")]
    pub dev: Option<PathBuf>,
    /// Test on this file [default: the rows that `split` names, or else some of the training rows]
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE"))]
    #[serde(serialize_with = "lossy_path")]
    pub test: Option<PathBuf>,
    /// The encoding of all three.
    #[cfg_attr(feature = "cli", command(flatten))]
    pub encoding: Encoding,
}

impl Sources {
    /// The paths that are given.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.data, &self.dev, &self.test].into_iter().flatten()
    }

    /// Reads the files as one list whose rows say which split they are in. Gives the readers' notes too.
    pub fn load<I: Input>(&self) -> Result<(Vec<I>, Vec<String>)> {
        let (mut rows, mut notes) = I::load(required("data", &self.data)?, self.encoding)?;
        let files =
            [(&self.dev, Part::Development, "development", "--dev"), (&self.test, Part::Test, "test", "--test")];
        for (path, split, name, option) in files {
            let Some(path) = path else { continue };
            let before = rows.len();
            rows.retain(|row| row.split() != Some(split));
            if let count @ 1.. = before - rows.len() {
                notes.push(format!("`{option}` takes the place of the data's {count} {name} rows, which are left out"));
            }
            let (mut more, more_notes) = I::load(path, self.encoding)?;
            more.iter_mut().for_each(|row| row.assign(split));
            rows.extend(more);
            notes.extend(more_notes.into_iter().map(|note| format!("for `{option}`, {note}")));
        }
        Ok((rows, notes))
    }

    /// Reads the files, and prepares a run on them.
    pub fn prepare<T: Task>(&self, settings: &T::Settings, how: &mut Preparation) -> Result<Prepared<T>> {
        let (rows, notes) = self.load()?;
        how.encoding = self.encoding;
        let mut prepared = T::prepare(&rows, settings, how)?;
        prepared.notes.splice(..0, notes);
        prepared.inputs.add("DATA", self.paths());
        Ok(prepared)
    }
}

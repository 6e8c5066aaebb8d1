//! One run of a study, and the file that keeps its result.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wherefore::files::sha256;
use wherefore::run::options::{Merged, from_options, to_options, typed};
use wherefore::run::{Options, Sources, Task};
use wherefore::text::{read_json, write_json};
use wherefore::{Error, Result};

use crate::cli::page::{Run, describe};

/// Raise it when the same settings and data come to give other results, so that no earlier cell is taken as done.
const RESULTS_VERSION: u32 = 2;

/// All the options that a cell of task `T` may have.
pub type CellOptions<T> = Merged<Sources, <T as Task>::Settings>;

pub struct Cell<T: Task> {
    /// The options as the user wrote them, without the flags that are off.
    pub options: Options,
    pub sources: Sources,
    pub settings: T::Settings,
    /// The model's name in the study's tables.
    pub variant: String,
}

impl<T: Task> Cell<T> {
    pub fn new(mut options: Options) -> Result<Self> {
        let defaults = to_options(&CellOptions::<T>::default());
        for (name, value) in &mut options {
            *value = typed::<CellOptions<T>>(name, value).map_err(Error::Settings)?;
        }
        options.retain(|name, value| !(*value == false && defaults[name] == false));
        let Merged { first: sources, second: settings } = from_options::<CellOptions<T>>(&options)?;
        Ok(Self { options, sources, variant: T::variant(&settings), settings })
    }

    /// Says which cell an error is about, unless it names a file.
    pub(super) fn blame(&self, error: Error) -> Error {
        let placed = |cause| format!("{cause}\nin the cell {}", describe(&self.options));
        match error {
            Error::Settings(cause) => Error::Settings(placed(cause)),
            Error::Data(cause) => Error::Data(placed(cause)),
            other => other,
        }
    }

    /// The file or folder that an option such as `vectors` names, if the cell has that option.
    pub(super) fn path(&self, option: &str) -> Option<&Path> {
        self.options.get(option)?.as_str().map(Path::new)
    }

    /// A digest of what the result depends on. `inputs` stands for the files' contents, wherever they are. Settings at
    /// their defaults are left out, so that a release with one more setting finds the same cells.
    pub(super) fn key(&self, inputs: &Value) -> String {
        const BALANCED: &str = "balanced-samples";
        let (mut settings, defaults) = (to_options(&self.settings), to_options(&T::Settings::default()));
        settings.retain(|name, value| !["encoder", "init", "vectors"].contains(&&**name) && defaults[name] != *value);
        // This one counts by its effect, since cells that were kept before it existed have the paper's samples.
        settings.shift_remove(BALANCED);
        settings.extend(
            T::resolve(&self.settings).ok().and_then(|mut all| all.remove_entry(BALANCED)).filter(|it| it.1 == true),
        );
        settings.sort_keys();
        sha256(json!([RESULTS_VERSION, settings, inputs]).to_string().as_bytes())[..32].to_owned()
    }
}

#[derive(Serialize, Deserialize)]
struct Kept {
    /// The cell's options, for whoever opens the file.
    options: Options,
    #[serde(flatten)]
    run: Run,
}

pub(super) fn keep(path: &Path, options: &Options, run: Run) -> Result<()> {
    write_json(path, &Kept { options: options.clone(), run })
}

/// A file that is missing or damaged is a cell still to run.
pub(super) fn kept(path: &Path) -> Option<Run> {
    read_json::<Kept>(path).ok().map(|kept| kept.run)
}

//! What a run or a study found, as one self-contained HTML page and as CSV.

mod charts;
mod layout;
mod learning;
mod names;
mod papers;
mod samples;
mod spreadsheet;
mod summary;
mod tables;

use std::path::Path;

use wherefore::files::write_atomically;
use wherefore::run::Options;
use wherefore::run::folder::{PAGE, SPREADSHEET};
use wherefore::{Report, Result};

pub use self::names::{REPEATS, cell_names, describe, plain};
pub use self::summary::{Entry, Part, Row, Run, Spread, Spreads, Summary};
/// Each score's key and heading.
pub const SCORES: [(&str, &str); 18] = [
    ("precision", "P"),
    ("recall", "R"),
    ("f1", "F1"),
    ("macro_f1", "macro"),
    ("accuracy", "acc"),
    ("auc", "AUC"),
    ("gf1", "gF1"),
    ("df1", "dF1"),
    ("rac", "rAC"),
    ("mask_accuracy", "mask"),
    ("listed_f1", "listed"),
    ("word_f1", "words"),
    ("span_f1", "spans"),
    ("emotion_f1", "emo"),
    ("cause_f1", "cause"),
    ("category_accuracy", "kind"),
    ("false_alarm_rate", "alarms"),
    ("kind_accuracy", "kinds"),
];

/// The scores that are drawn, and shown where there is room for few.
pub const HEADLINES: [(&str, &str); 3] = [SCORES[2], SCORES[5], SCORES[6]];

impl Summary {
    pub fn write(&self, csv: &Path, page: &Path) -> Result<()> {
        write_atomically(csv, |out| spreadsheet::write(self, out))?;
        self.write_page(page)
    }

    pub fn write_page(&self, page: &Path) -> Result<()> {
        write_atomically(page, |out| out.write_all(layout::page(self).into_string().as_bytes()))
    }
}

/// Writes a run's CSV and page in its folder.
pub fn write_run(folder: &Path, report: &Report) -> Result<()> {
    summary_of_run(report, Run::of(report)).write(&folder.join(SPREADSHEET), &folder.join(PAGE))
}

/// Writes the same page with some test samples quoted.
pub fn write_quotes(page: &Path, report: &Report) -> Result<()> {
    summary_of_run(report, Run { examples: report.examples.clone(), ..Run::of(report) }).write_page(page)
}

fn summary_of_run(report: &Report, run: Run) -> Summary {
    let mut options = report.options.clone();
    options.retain(|_, value| !value.is_null() && value != false);
    let entry = Entry { variant: report.variant.clone(), options, run: Some(run), failure: None };
    Summary::new("", &report.variant, None, Vec::new(), vec![entry])
}

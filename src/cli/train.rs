//! `wherefore train`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use wherefore::backend::DeviceOptions;
use wherefore::models::folder::{CONFIG, WEIGHTS};
use wherefore::train::metrics::Scores;
use wherefore::train::{Report, Settings, train};
use wherefore::{Error, Result};

use super::progress::{Progress, figure};
use super::{load, open_device, tell};

#[derive(Subcommand)]
pub enum Train {
    /// Does this cause evoke this emotion in this context, and which clauses are the condition?
    Conditional(Conditional),
}

#[derive(Args)]
pub struct Conditional {
    /// A JSONL or ECPE file, a corpus folder, `demo` (built in) or `conditional-ecpe` (downloaded)
    #[arg(long)]
    data: PathBuf,
    /// The folder to save the model and its metrics in
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Replace a model that is already in --out
    #[arg(long)]
    overwrite: bool,
    /// What turns a clause into a vector
    #[arg(long, default_value = "lstm", value_parser = ["lstm"])]
    encoder: String,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    device: DeviceOptions,
}

impl Train {
    pub fn run(self) -> Result<()> {
        let Self::Conditional(Conditional { data, out, overwrite, settings, device, .. }) = self;
        settings.validate()?;
        if !overwrite && [CONFIG, WEIGHTS].iter().any(|name| out.join(name).exists()) {
            let cause = "there is a model here already: choose another `--out`, or pass `--overwrite`".into();
            return Err(Error::File { path: out, cause });
        }
        let device = open_device(device)?;
        let documents = load(&data)?;
        let mut progress = Progress::new();
        let report = train(&device, &documents, &settings, &out, &mut |event| progress.show(event))?;
        drop(progress);
        summarise(&report);
        tell(format_args!("saved epoch {} in {}", report.best_epoch, out.display()));
        Ok(())
    }
}

fn summarise(report: &Report) {
    let heading = format!("{} test samples", report.samples.test);
    tell(format_args!("{heading:<26}     P      R     F1    acc    AUC    gF1    dF1    rAC  mask acc"));
    let baselines = &report.baselines;
    let rows = [
        (report.variant.as_str(), Some(&report.test)),
        ("always causal", Some(&baselines.always_causal)),
        ("pair seen as positive", baselines.seen_pair.as_ref()),
        ("every clause a condition", Some(&baselines.every_clause_a_condition)),
    ];
    for (name, scores) in rows {
        let Some(Scores { precision, recall, f1, accuracy, auc, mask, .. }) = scores else { continue };
        let mask = mask.clone().unwrap_or_default();
        let verdict = [precision, recall, f1, accuracy].map(|&score| Some(score));
        let figures = verdict.into_iter().chain([*auc, mask.gf1, mask.df1, mask.rac, mask.mask_accuracy]);
        tell(format_args!("{name:<26} {}", figures.map(figure).collect::<Vec<_>>().join("  ")));
    }
}

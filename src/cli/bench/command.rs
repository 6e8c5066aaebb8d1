//! `wherefore bench`.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Args;
use clap::builder::RangedU64ValueParser;
use serde::Serialize;
use serde_json::json;
use wherefore::engine::profile::{Run, Spread};
use wherefore::files::write_atomically;
use wherefore::tasks::conditional::{VARIANTS, data};
use wherefore::tasks::pairs::Pairs;
use wherefore::tasks::spans::Spans;
use wherefore::text::write_jsonl;
use wherefore::{Context, DeviceOptions, Document, Encoding, Error, Model, Result};

use super::options::{Options, Workload};
use super::workloads::Benchmarked;
use super::{Bench, Plan, Setup, peak_host_bytes};
use crate::cli::predict::Predict;
use crate::cli::{open_device, print, print_json};

#[derive(Args)]
pub struct Command {
    /// For w4, predict the samples of only the first N documents
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    documents: Option<usize>,
    /// For w4, call `Model::predict` for each sample, with all of them in memory
    #[arg(long, conflicts_with = "operations")]
    singly: bool,
    /// Time each operation of a step, against its bytes, its arithmetic and the device's measured roofline
    #[arg(long)]
    operations: bool,
    /// Only list the operations, and run the step once
    #[arg(long, requires = "operations")]
    untimed: bool,
    /// An empty folder to write the untrained model and the batches to, for PyTorch to run
    #[arg(long, value_name = "DIR", conflicts_with = "operations")]
    export: Option<PathBuf>,
    /// Report on one line; then, for each line of standard input, time one more run and print its milliseconds
    #[arg(long, conflicts_with = "operations")]
    in_turns: bool,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    plan: Plan,
    #[command(flatten)]
    device: DeviceOptions,
}

impl Command {
    pub fn run(mut self) -> Result<()> {
        self.options.model.context.get_or_insert(Context::Attention);
        self.options.complete()?;
        let predicting = self.options.workload == Some(Workload::W4);
        if (self.documents.is_some() || self.singly) && !predicting {
            return Err(Error::Settings("`--documents` and `--singly` are for w4".into()));
        }
        let device = open_device(self.device)?;
        let (options, plan) = (&self.options, self.plan);
        match options.workload {
            Some(Workload::W3) => return self.time_steps(&Bench::new(&device, &options.direction()?, plan)?),
            Some(Workload::W5) => return self.time_steps(&Bench::new(&device, &options.extraction::<Spans>()?, plan)?),
            Some(Workload::W6) => return self.time_steps(&Bench::new(&device, &options.extraction::<Pairs>()?, plan)?),
            _ => {}
        }
        let documents = self.options.documents()?;
        let prepared = self.options.conditional(&documents)?;
        let bench = Bench::new(&device, &prepared, self.plan)?;
        if !predicting {
            return self.time_steps(&bench);
        } else if self.operations {
            return print_json(&bench.prediction_operations(!self.untimed)?);
        }
        let scratch = tempfile::tempdir().map_err(|source| Error::Io { path: std::env::temp_dir(), source })?;
        let folder = self.export.as_deref().unwrap_or(scratch.path());
        let setup = bench.export_model(folder)?;
        drop((prepared, device));
        self.time_predictions(setup, folder, documents)
    }

    fn time_steps<T: Benchmarked>(&self, bench: &Bench<T>) -> Result<()> {
        if self.operations {
            return print_json(&bench.operations(!self.untimed)?);
        }
        bench.steps(self.export.as_deref(), |timing, run| self.report(&timing, run))
    }

    fn time_predictions(&self, setup: Setup, folder: &Path, mut documents: Vec<Document>) -> Result<()> {
        let [source, out] = ["samples.jsonl", "predictions.jsonl"].map(|name| folder.join(name));
        documents.truncate(self.documents.unwrap_or(usize::MAX));
        let (samples, mut report) = (data::sample(&documents, VARIANTS, 0)?.samples, json!(setup));
        write_atomically(&source, |file| write_jsonl(&samples, file))?;
        let clauses = || samples.iter().flat_map(|sample| &sample.clauses);
        report["samples"] = samples.len().into();
        report["clauses"] = clauses().count().into();
        report["distinct_clauses"] = clauses().collect::<HashSet<_>>().len().into();
        let in_memory = self.singly.then(|| wherefore::read_documents(&source, Encoding::UTF_8)).transpose()?;
        drop((samples, documents));

        let predict = Predict::file(folder, source, self.device);
        let mut run = || {
            // Opened afresh, so that it remembers no clause from the run before.
            let (model, began) = (Model::open(folder, self.device)?, Instant::now());
            match &in_memory {
                Some(corpus) => corpus.documents.chunks(1).try_for_each(|one| model.predict(one).map(drop)),
                None => predict.write(&model, File::create(&out).map_err(Error::io(&out))?),
            }?;
            Ok(began.elapsed().as_secs_f64() * 1e3)
        };
        report["step_ms"] = json!(Spread::of_runs(self.plan.repeats, &mut run)?);
        report["peak_host_bytes"] = json!(peak_host_bytes());
        self.report(&report, &mut run)
    }

    fn report(&self, report: &impl Serialize, run: &mut Run) -> Result<()> {
        if !self.in_turns {
            return print_json(report);
        }
        print(json!(report))?;
        std::io::stdin().lines().map_while(std::io::Result::ok).try_for_each(|_| print(run()?))
    }
}

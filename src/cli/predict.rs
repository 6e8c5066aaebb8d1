//! `wherefore predict` and `wherefore eval`.

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::mpsc::{SyncSender, sync_channel};

use clap::Args;
use serde::Serialize;
use wherefore::Result;
use wherefore::backend::DeviceOptions;
use wherefore::data::{self, Document};
use wherefore::models::conditional::Predictor;
use wherefore::train::Settings;
use wherefore::train::metrics::{Baselines, Scores, baselines, score};

use super::{load, note, open_device, output_error, print_json};

/// Input is taken this many clauses at a time, which bounds the memory.
const CLAUSES_PER_CHUNK: usize = 1 << 16;

#[derive(Args)]
pub struct Predict {
    /// The folder that `train` wrote
    dir: PathBuf,
    /// Documents as JSONL or ECPE text, or `-` for standard input
    file: PathBuf,
    #[command(flatten)]
    device: DeviceOptions,
}

impl Predict {
    /// Every document before a bad one is answered.
    pub fn run(self) -> Result<()> {
        let mut predictor = Predictor::open(&self.dir, open_device(self.device)?)?;
        let (documents, config) = (data::stream(&self.file)?, predictor.config().clone());
        let admitted = documents.map(move |document| document.and_then(|found| config.admit(&found).map(|()| found)));
        let (sender, chunks) = sync_channel(1);
        let reader = std::thread::spawn(move || send_chunks(admitted, &sender));

        let mut output = BufWriter::new(std::io::stdout().lock());
        for chunk in chunks {
            for prediction in predictor.predict(&chunk)? {
                serde_json::to_writer(&mut output, &prediction).map_err(|error| output_error(error.into()))?;
                writeln!(output).map_err(output_error)?;
            }
            output.flush().map_err(output_error)?;
        }
        reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// Sends documents on until the input ends, one of them is bad, or nobody is listening.
fn send_chunks(
    mut documents: impl Iterator<Item = Result<Document>>,
    sender: &SyncSender<Vec<Document>>,
) -> Result<()> {
    loop {
        let (mut chunk, mut clauses) = (Vec::new(), 0);
        while clauses < CLAUSES_PER_CHUNK {
            match documents.next().transpose() {
                Ok(Some(document)) => {
                    clauses += document.clauses.len();
                    chunk.push(document);
                }
                end => {
                    let _ = sender.send(chunk);
                    return end.map(drop);
                }
            }
        }
        if sender.send(chunk).is_err() {
            return Ok(());
        }
    }
}

#[derive(Args)]
pub struct Eval {
    /// The folder that `train` wrote
    dir: PathBuf,
    /// Labelled samples, or documents to make samples from
    file: PathBuf,
    /// Samples of each kind to make from each document without a label
    #[arg(short = 'n', long, value_name = "N", default_value_t = Settings::DEFAULT.variants)]
    variants: usize,
    /// Fixes those samples
    #[arg(long, value_name = "S", default_value_t = Settings::DEFAULT.seed)]
    seed: u64,
    #[command(flatten)]
    device: DeviceOptions,
}

#[derive(Serialize)]
struct Evaluation {
    #[serde(flatten)]
    scores: Scores,
    samples: usize,
    baselines: Baselines,
}

impl Eval {
    pub fn run(self) -> Result<()> {
        let mut predictor = Predictor::open(&self.dir, open_device(self.device)?)?;
        let documents = load(&self.file)?;
        let data::Sampled { samples, mut notes } = data::sample(&documents, self.variants, self.seed)?;
        let unlabelled = documents.iter().filter(|document| document.label.is_none()).count();
        if unlabelled > 0 {
            notes.push(format!(
                "{unlabelled} documents have no `label`, so samples were made from them, as in training"
            ));
        }
        note(&notes);
        let scores = score(&samples, &predictor.predict(&samples)?);
        print_json(&Evaluation { scores, samples: samples.len(), baselines: baselines(None, &samples) })
    }
}

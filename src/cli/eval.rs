//! `wherefore eval`.

use std::path::PathBuf;

use clap::Args;
use wherefore::run::folder::open_device;
use wherefore::run::{Evaluation, Evaluator, Predictor};
use wherefore::tasks::TaskKind;
use wherefore::tasks::conditional::VARIANTS;
use wherefore::{DeviceOptions, Encoding, Precision, Result, with_task};

use super::{OnNotes, note, print_json, tell_device};

#[derive(Args)]
pub struct Eval {
    /// The folder that `train` wrote
    dir: PathBuf,
    /// Labelled samples, documents to make samples from, or labelled relations
    file: PathBuf,
    /// Also score the texts that the model was trained or chosen on, which flatters it
    #[arg(long)]
    include_seen: bool,
    /// Samples of each kind to make from each document without a label
    #[arg(short = 'n', long, value_name = "N", default_value_t = VARIANTS)]
    variants: usize,
    /// Fixes those samples
    #[arg(long, value_name = "S", default_value_t)]
    seed: u64,
    #[command(flatten)]
    encoding: Encoding,
    #[command(flatten)]
    device: DeviceOptions,
}

impl Eval {
    pub fn run(self) -> Result<()> {
        print_json(&self.score(tell_device, &mut note)?)
    }

    pub fn score(self, on_device: fn(&str, Precision), on_notes: OnNotes) -> Result<Evaluation> {
        let Self { dir, file, include_seen, variants, seed, encoding, device } = self;
        let (task, device) = (TaskKind::of_model(&dir)?, open_device(&dir, device)?);
        on_device(&device.name(), device.precision());
        let mut evaluator = Evaluator { folder: &dir, file: &file, include_seen, variants, seed, on_notes };
        with_task!(task, T => evaluator.run(&Predictor::<T>::open(&(&dir).into(), device)?, encoding))
    }
}

//! `wherefore bench`.

use std::path::PathBuf;

use clap::Args;
use wherefore::Result;
use wherefore::backend::DeviceOptions;
use wherefore::train::bench::{Plan, conditional_step};
use wherefore::train::{ModelSettings, Settings};

use super::{load, open_device, print_json};

#[derive(Args)]
pub struct Bench {
    /// Where the batches come from, as for `train`
    #[arg(long, default_value = "demo")]
    data: PathBuf,
    /// Samples in a step
    #[arg(long, value_name = "N", default_value_t = Settings::DEFAULT.batch_size)]
    batch_size: usize,
    /// A folder to write the initial weights and the batches to, for PyTorch to run
    #[arg(long, value_name = "DIR")]
    export: Option<PathBuf>,
    #[command(flatten)]
    plan: Plan,
    #[command(flatten)]
    model: ModelSettings,
    #[command(flatten)]
    device: DeviceOptions,
}

impl Bench {
    pub fn run(self) -> Result<()> {
        let settings = Settings { batch_size: self.batch_size, model: self.model, ..Settings::DEFAULT };
        let device = open_device(self.device)?;
        print_json(&conditional_step(&device, &load(&self.data)?, &settings, self.plan, self.export.as_deref())?)
    }
}

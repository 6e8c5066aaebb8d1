//! `wherefore export`.

use std::path::PathBuf;

use clap::Args;
use wherefore::Result;

#[derive(Args)]
pub struct Export {
    /// The folder that `train` wrote
    dir: PathBuf,
    /// A new or empty folder for the encoder's weights, config and tokenizer
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

impl Export {
    /// Gives the folder that it wrote.
    pub fn run(self) -> Result<PathBuf> {
        wherefore::export_encoder(&self.dir, &self.out).map(|()| self.out)
    }
}

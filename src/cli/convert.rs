//! `wherefore sample` and `wherefore convert`, which both write JSON lines.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use wherefore::data::{self, Document};
use wherefore::files::write_atomically;
use wherefore::train::Settings;
use wherefore::{Error, Result};

use super::{load, note, tell};

#[derive(Args)]
pub struct Sample {
    /// A JSONL or ECPE file, a corpus folder, `demo` or `conditional-ecpe`
    data: PathBuf,
    /// The JSONL file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Samples of each kind to make from each document
    #[arg(short = 'n', long, value_name = "N", default_value_t = Settings::DEFAULT.variants)]
    variants: usize,
    /// Fixes which clauses replace which
    #[arg(long, value_name = "S", default_value_t = Settings::DEFAULT.seed)]
    seed: u64,
}

impl Sample {
    pub fn run(self) -> Result<()> {
        let data::Sampled { samples, notes } = data::sample(&load(&self.data)?, self.variants, self.seed)?;
        note(&notes);
        write(&samples, &self.data, &self.out)?;
        let positive = samples.iter().filter(|sample| sample.label == Some(true)).count();
        let located = samples.iter().filter(|sample| !sample.condition_clauses().is_empty()).count();
        let (total, out) = (samples.len(), self.out.display());
        tell(format_args!("wrote {total} samples ({positive} positive, {located} with conditions) to {out}"));
        Ok(())
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// An ECPE text file, or a folder that holds one with its labels
    Ecpe,
}

#[derive(Args)]
pub struct Convert {
    /// The corpus's format
    format: Format,
    /// Its file or folder
    path: PathBuf,
    /// The JSONL file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

impl Convert {
    pub fn run(self) -> Result<()> {
        let Format::Ecpe = self.format;
        let corpus = data::load_ecpe(&self.path)?;
        note(&corpus.notes);
        write(&corpus.documents, &self.path, &self.out)?;
        tell(format_args!("wrote {} documents to {}", corpus.documents.len(), self.out.display()));
        Ok(())
    }
}

fn write(documents: &[Document], source: &Path, out: &Path) -> Result<()> {
    let refuse = |cause: &str| Err(Error::File { path: out.to_owned(), cause: cause.into() });
    if out
        .extension()
        .is_some_and(|extension| !["jsonl", "ndjson", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known)))
    {
        return refuse("these documents can only be written as JSON lines: name the file .jsonl");
    }
    if out.canonicalize().is_ok_and(|out| source.canonicalize().is_ok_and(|source| source == out)) {
        return refuse("this is the input, which would be lost: choose another `--out`");
    }
    write_atomically(out, |file| data::write_jsonl(documents, file))
}

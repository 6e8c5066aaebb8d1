//! `wherefore sample` and `wherefore convert`, which both write data files.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
#[cfg(feature = "convert")]
use clap::ValueEnum;
use clap::builder::{PathBufValueParser, PossibleValue, PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use wherefore::files::{is_same_file, write_fallibly};
use wherefore::tasks::conditional::{VARIANTS, data};
use wherefore::tasks::direction::crest;
use wherefore::text::write_jsonl;
use wherefore::{Document, Encoding, Error, Result};

use super::OnNotes;

/// What a command wrote.
#[derive(Serialize)]
pub struct Written {
    written: usize,
    skipped: usize,
    #[serde(skip)]
    pub summary: String,
}

#[derive(Args)]
pub struct Sample {
    /// A file of documents, `-` for standard input, a corpus folder, `demo` or `conditional-ecpe`
    data: PathBuf,
    /// The JSONL file to write
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().map(dash_for_output))]
    out: PathBuf,
    /// Samples of each kind to make from each document
    #[arg(short = 'n', long, value_name = "N", default_value_t = VARIANTS)]
    variants: usize,
    /// Fixes which clauses replace which
    #[arg(long, value_name = "S", default_value_t)]
    seed: u64,
    #[command(flatten)]
    encoding: Encoding,
}

impl Sample {
    pub fn run(self, note: OnNotes) -> Result<Written> {
        let data::Corpus { documents, mut notes, .. } = data::load(&self.data, self.encoding)?;
        note(&notes);
        let (mut total, mut positive, mut located) = (0, 0, 0);
        // Each sample is written while its clauses are still in the cache.
        write(&self.data, &self.out, |file| {
            let take = |sample: Document| {
                total += 1;
                positive += usize::from(sample.label == Some(true));
                located += usize::from(!sample.condition_clauses().is_empty());
                write_jsonl(&[sample], file).map_err(Error::io(&self.out))
            };
            data::sample_each(&documents, self.variants, self.seed, take).map(|found| notes = found)
        })?;
        note(&notes);
        let out = self.out.display();
        let summary = format!("wrote {total} samples ({positive} positive, {located} with conditions) to {out}");
        Ok(Written { written: total, skipped: 0, summary })
    }
}

#[derive(Clone, Copy)]
enum Format {
    Ecpe,
    #[cfg(feature = "convert")]
    Relations(crest::Format),
}

fn formats() -> impl TypedValueParser<Value = Format> {
    let names =
        [PossibleValue::new("ecpe").help("Documents: ECPE text, JSON, CSV or a spreadsheet, or a corpus folder")];
    #[cfg(feature = "convert")]
    let names =
        names.into_iter().chain(crest::Format::value_variants().iter().filter_map(ValueEnum::to_possible_value));
    PossibleValuesParser::new(names).map(|_name| {
        #[cfg(feature = "convert")]
        if let Ok(format) = crest::Format::from_str(&_name, false) {
            return Format::Relations(format);
        }
        Format::Ecpe
    })
}

#[derive(Args)]
pub struct Convert {
    /// The corpus's format
    #[arg(value_parser = formats())]
    format: Format,
    /// Its file or folder
    path: PathBuf,
    /// The file to write: .jsonl, or for relations also .csv, .xlsx, .tacred.json or a .brat folder
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().map(dash_for_output))]
    out: PathBuf,
    /// What to write, whatever the extension of `--out`
    #[arg(long, value_name = "OUTPUT")]
    to: Option<crest::Output>,
    /// Make the parts that the data's `split` lacks, 80:10:10, keeping these rows in one part
    #[arg(long, value_name = "BY", num_args = 0..=1, default_missing_value = "context")]
    split: Option<crest::Grouping>,
    /// Fixes the split
    #[arg(long, value_name = "S", requires = "split", default_value_t)]
    seed: u64,
    #[command(flatten)]
    encoding: Encoding,
}

impl Convert {
    pub fn run(self, note: OnNotes) -> Result<Written> {
        match self.format {
            Format::Ecpe => self.documents(note),
            #[cfg(feature = "convert")]
            Format::Relations(format) => self.relations(format, note),
        }
    }

    fn documents(&self, note: OnNotes) -> Result<Written> {
        if self.split.is_some() || self.to.is_some() {
            return Err(Error::Settings("`--split` and `--to` are for relations, not for `ecpe`".into()));
        }
        let converted = data::convert(&self.path, self.encoding)?;
        note(&converted.notes);
        note(&converted.explain_skipped());
        write(&self.path, &self.out, |file| write_jsonl(&converted.records, file).map_err(Error::io(&self.out)))?;
        let (total, skipped, out) = (converted.records.len(), converted.skipped.len(), self.out.display());
        Ok(Written { written: total, skipped, summary: format!("wrote {total} documents to {out}; skipped {skipped}") })
    }

    #[cfg(feature = "convert")]
    fn relations(&self, format: crest::Format, note: OnNotes) -> Result<Written> {
        let output = self.to.map_or_else(|| crest::Output::for_path(&self.out), Ok)?;
        let converted = crest::convert(format, &self.path, self.encoding)?;
        note(&converted.notes);
        note(&converted.explain_skipped());
        let mut relations = converted.records;
        let origins =
            relations.iter().flat_map(|row| &row.origin).chain(converted.skipped.iter().map(|row| &row.origin));
        let mut inputs: Vec<&Path> = origins.map(|origin| &*origin.path).collect();
        inputs.dedup();
        inputs.into_iter().chain([&*self.path]).try_for_each(|input| spare_input(input, &self.out))?;
        let mut summary = String::new();
        if let Some(by) = self.split {
            if relations.iter().any(|row| row.split.is_some()) {
                note(&["the input's own `split` is kept, and only the parts that it lacks are made".into()]);
            }
            crest::assign_parts(&mut relations, by, self.seed)?;
            let [train, development, test] =
                [wherefore::Part::Train, wherefore::Part::Development, wherefore::Part::Test]
                    .map(|part| relations.iter().filter(|row| row.split == Some(part)).count());
            summary = format!("split into {train} training, {development} development and {test} test rows\n");
        }
        crest::save(&relations, &self.out, output)?;
        let causal = relations.iter().filter(|row| row.label == Some(true)).count();
        let (total, skipped, out) = (relations.len(), converted.skipped.len(), self.out.display());
        summary += &format!("wrote {total} relations ({causal} causal) to {out}; skipped {skipped}");
        Ok(Written { written: total, skipped, summary })
    }
}

fn dash_for_output(path: PathBuf) -> PathBuf {
    if path == Path::new("-") { "/dev/stdout".into() } else { path }
}

fn spare_input(input: &Path, out: &Path) -> Result<()> {
    if is_same_file(input, out) {
        let cause = "this is the input, which would be lost: choose another `--out`".into();
        return Err(Error::File { path: out.to_owned(), cause });
    }
    Ok(())
}

fn write(source: &Path, out: &Path, lines: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    if out
        .extension()
        .is_some_and(|extension| !["jsonl", "ndjson", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known)))
    {
        let cause = "these documents can only be written as JSON lines: name the file .jsonl".into();
        return Err(Error::File { path: out.to_owned(), cause });
    }
    data::files_in(source).into_iter().chain([source.into()]).try_for_each(|input| spare_input(&input, out))?;
    write_fallibly(out, lines)
}

//! `wherefore predict`.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use clap::Args;
use wherefore::run::{Emphasis, Explanation};
use wherefore::tasks::{Source, Streaming};
use wherefore::{DeviceOptions, Encoding, Error, Model, Result};

use super::{harmless, note, output_error, tell, tell_device};

/// Standard error names only so many bad lines. Each has its error in the output.
const ERRORS_TOLD: usize = 10;

#[derive(Args)]
pub struct Predict {
    /// The folder that `train` wrote
    dir: PathBuf,
    /// Texts (one on each line, JSONL, CSV or xlsx), documents or relations, as the model takes; `-` is standard input
    file: PathBuf,
    /// Show each text with its parts marked and their probabilities, instead of JSON
    #[arg(long)]
    explain: bool,
    /// For a spans or a pairs model, the column or the JSON key that holds the text [default: text]
    #[arg(long, value_name = "NAME")]
    column: Option<String>,
    /// For a pairs model, also ask the conditional model in this folder about each pair
    #[arg(long, value_name = "DIR")]
    conditions: Option<PathBuf>,
    #[command(flatten)]
    encoding: Encoding,
    #[command(flatten)]
    device: DeviceOptions,
}

impl Predict {
    pub fn file(dir: &Path, file: PathBuf, device: DeviceOptions) -> Self {
        Self {
            dir: dir.into(),
            file,
            explain: false,
            column: None,
            conditions: None,
            encoding: Encoding::default(),
            device,
        }
    }

    pub fn run(self) -> Result<()> {
        let model = Model::open(&self.dir, self.device)?;
        tell_device(model.device(), model.precision());
        self.write(&model, std::io::stdout().lock())
    }

    /// A line that cannot be answered gets its error in its place, and the command fails once the others are answered.
    pub fn write(&self, model: &Model, output: impl Write) -> Result<()> {
        let conditional = self.conditions.as_ref().map(|folder| Model::open(folder, self.device)).transpose()?;
        let mut how = Streaming::default();
        (how.column, how.encoding, how.conditions) = (self.column.as_deref(), self.encoding, conditional.as_ref());
        let in_colour = AutoStream::choice(&std::io::stdout()) != ColorChoice::Never;
        let (mut output, mut lines, mut failed) = (BufWriter::with_capacity(1 << 16, output), 0, 0);
        let (name, mut json) =
            (if self.file == Path::new("-") { Path::new("<stdin>") } else { &self.file }, Vec::new());
        model.predict_stream(Source::File(&self.file), how, &mut |batch| {
            note(&batch.notes);
            for index in 0..batch.len() {
                (lines, failed) = (lines + 1, failed + usize::from(batch.error(index).is_some()));
                if let Some(bad) = batch.error(index).filter(|_| failed <= ERRORS_TOLD) {
                    tell(format_args!("error: {}:{}: {}", name.display(), bad.line, bad.error));
                }
                let written = match self.explain {
                    true => show(batch.explain(index), in_colour, &mut output),
                    false => output.write_all(batch.json(index, &mut json)),
                };
                written.and_then(|()| writeln!(output)).map_err(output_error)?;
            }
            output.flush().map_err(output_error)
        })?;
        match failed {
            0 => Ok(()),
            _ => Err(Error::file(name, format!("{failed} of {lines} lines could not be answered"))),
        }
    }
}

fn show(Explanation(pieces): Explanation, in_colour: bool, output: &mut impl Write) -> std::io::Result<()> {
    pieces.into_iter().try_for_each(|piece| {
        let Some((emphasis, text)) = piece else { return writeln!(output) };
        let style = match if in_colour { emphasis } else { Emphasis::Plain } {
            Emphasis::Plain => Style::new(),
            Emphasis::Heading => Style::new().bold(),
            Emphasis::Cause => AnsiColor::Cyan.on_default().bold(),
            Emphasis::Effect => AnsiColor::Magenta.on_default().bold(),
            Emphasis::Condition => AnsiColor::Yellow.on_default().bold(),
        };
        write!(output, "{style}{}{style:#}", harmless(&text))
    })
}

//! The commands, which use only the library's public API. Results go to standard output; progress and notes to standard error.

mod bench;
pub mod calls;
mod convert;
mod doctor;
mod eval;
mod export;
mod gradcheck;
mod help;
mod page;
mod predict;
mod progress;
mod signals;
mod study;
mod train;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::Path;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use serde::Serialize;
use wherefore::engine::backend::Device;
use wherefore::{DeviceOptions, Document, Encoding, Error, Precision, Result};

const STANDARD_OUTPUT: &str = "standard output";

#[derive(Parser)]
#[command(name = "wherefore", bin_name = "wherefore", version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Train a model, test it and save it
    Train,
    /// Print a prediction for each text, document or relation, as JSON lines in input order
    Predict(predict::Predict),
    /// Print a model's metrics on labelled data, as JSON
    Eval(eval::Eval),
    /// Run one of the papers' studies, or a grid of settings, and summarise it
    Experiment(study::Experiment),
    /// Make positive and negative samples from documents
    Sample(convert::Sample),
    /// Convert a corpus to JSON lines, or relations to CSV, xlsx, brat or TACRED
    Convert(convert::Convert),
    /// Write a trained model's encoder as a checkpoint, which transformers' AutoModel opens
    Export(export::Export),
    /// Check the hand-written gradients against finite differences
    Gradcheck(gradcheck::Gradcheck),
    /// Time training steps, predictions or single kernels
    Bench(Box<bench::Command>),
    /// Time the kernels' configurations for a model on this GPU, and keep the quickest
    Tune(Box<bench::Tune>),
    /// Show the GPU, driver, NVRTC and CPU that were found
    Doctor(doctor::Doctor),
    /// Print a script that completes commands and options in a shell
    Completions {
        /// The shell that is to read it
        shell: clap_complete::Shell,
    },
}

fn command() -> clap::Command {
    help::with_examples(Arguments::command().mut_subcommand("train", train::with_tasks))
}

fn run(words: Vec<OsString>) -> Result<()> {
    let matches = command().get_matches_from(words);
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.format(&mut command()).exit());
    match arguments.command {
        Command::Train => train::run(&matches),
        Command::Predict(command) => command.run(),
        Command::Eval(command) => command.run(),
        Command::Experiment(command) => command.run(),
        Command::Sample(command) => command.run(&mut note).map(|written| tell(written.summary)),
        Command::Convert(command) => command.run(&mut note).map(|written| tell(written.summary)),
        Command::Export(command) => {
            command.run().map(|out| tell(format_args!("wrote the encoder to {}", out.display())))
        }
        Command::Gradcheck(command) => command.run(),
        Command::Bench(command) => command.run(),
        Command::Tune(command) => command.run(),
        Command::Doctor(command) => command.run(),
        Command::Completions { shell } => print_completions(shell),
    }
}

/// Runs a command line, whose first word is the program's name, and gives the exit status.
pub fn main(words: Vec<OsString>) -> u8 {
    match run(words).and_then(|()| std::io::stdout().flush().map_err(output_error)) {
        Ok(()) => 0,
        // Whoever was reading, such as `head`, has all that they want.
        Err(Error::Io { source, .. }) if source.kind() == ErrorKind::BrokenPipe => 0,
        Err(error) => {
            tell(format_args!("error: {error}"));
            error.code()
        }
    }
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    // By way of memory, since `generate` panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), "wherefore", &mut script);
    std::io::stdout().write_all(&script).map_err(output_error)
}

/// Writes a line to standard error. If that is closed, there is nobody to tell.
fn tell(line: impl std::fmt::Display) {
    let lines = Vec::from_iter(line.to_string().split('\n').map(harmless));
    let _ = writeln!(std::io::stderr(), "{}", lines.join("\n"));
}

/// Spells out the characters that would command a terminal, break the line or reorder it.
fn harmless(text: &str) -> String {
    let mut harmless = String::new();
    for character in text.chars() {
        match character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            true => harmless.extend(character.escape_default()),
            false => harmless.push(character),
        }
    }
    harmless
}

/// Is given what the user should know.
type OnNotes<'a> = &'a mut dyn FnMut(&[String]);

fn note(notes: &[String]) {
    notes.iter().for_each(|note| tell(format_args!("note: {note}")));
}

fn output_error(source: std::io::Error) -> Error {
    Error::Io { path: STANDARD_OUTPUT.into(), source }
}

fn print(line: impl std::fmt::Display) -> Result<()> {
    writeln!(std::io::stdout(), "{line}").map_err(output_error)
}

fn print_json(value: &impl Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(value).map_err(|error| output_error(error.into()))?)
}

fn open_device(options: DeviceOptions) -> Result<Device> {
    let device = Device::open(options)?;
    tell_device(&device.name(), device.precision());
    Ok(device)
}

fn tell_device(name: &str, precision: Precision) {
    tell(format_args!("device: {name}, {precision}"));
}

fn load(source: &Path, encoding: Encoding) -> Result<Vec<Document>> {
    let corpus = wherefore::read_documents(source, encoding)?;
    note(&corpus.notes);
    Ok(corpus.documents)
}

//! The commands as calls, for the Python package. Their options are parsed as a shell's are, and nothing is printed.

use std::ffi::OsString;
use std::path::Path;

use clap::error::ErrorKind;
use clap::{Arg, ArgMatches, FromArgMatches};
use serde_json::{Value, json};
use wherefore::{Error, Event, Result};

use super::train::{self, Caller, OnEvent};
use super::{Arguments, Command, command};

/// The value of an option.
pub enum Given {
    /// A switch, or an option that takes `true` or `false`.
    Truth(bool),
    /// Anything else, as a shell would spell it.
    Text(OsString),
}

/// A command with its arguments.
pub struct Call<'a> {
    /// Such as `train` and `spans`.
    pub names: &'a [String],
    /// The arguments that have no names.
    pub operands: Vec<OsString>,
    /// Each has its long name, without the dashes in front.
    pub options: Vec<(String, Given)>,
    /// A folder of data files that will not outlast the call, and that a run therefore does not record.
    pub scratch: Option<&'a Path>,
}

/// The long name and the help of each option of a command.
pub fn options(names: &[String]) -> Result<Vec<(String, String)>> {
    let described = |option: &Arg| {
        let (mut help, values) = (option.get_help()?.to_string(), option.get_possible_values());
        if !values.is_empty() && option.get_action().takes_values() {
            help += &format!(" [one of: {}]", Vec::from_iter(values.iter().map(|value| value.get_name())).join(", "));
        }
        if let [default] = option.get_default_values()
            && !option.is_hide_default_value_set()
        {
            help += &format!(" [default: {}]", default.display());
        }
        Some((option.get_long()?.to_owned(), help))
    };
    Ok(find(&command(), names)?.get_arguments().filter_map(described).collect())
}

fn find<'a>(root: &'a clap::Command, names: &[String]) -> Result<&'a clap::Command> {
    names.iter().try_fold(root, |parent, name| {
        parent.find_subcommand(name).ok_or_else(|| {
            let known = Vec::from_iter(parent.get_subcommands().map(clap::Command::get_name)).join(", ");
            Error::Settings(format!("`{name}` is none of: {known}"))
        })
    })
}

impl Call<'_> {
    /// Gives the command's result as JSON. Its notes are events, and only training has others.
    pub fn run(self, on_event: OnEvent) -> Result<Value> {
        let (scratch, matches) = (self.scratch, self.parse()?);
        let mut note = |notes: &[String]| notes.iter().for_each(|note| _ = on_event(Event::Note(note.clone())));
        Ok(match Arguments::from_arg_matches(&matches).map_err(refusal)?.command {
            Command::Train => json!(train::start(&matches, Caller::Program { scratch }, on_event)?.0),
            Command::Eval(command) => json!(command.score(|_, _| {}, &mut note)?),
            Command::Sample(command) => json!(command.run(&mut note)?),
            Command::Convert(command) => json!(command.run(&mut note)?),
            Command::Export(command) => command.run().map(|_| Value::Null)?,
            Command::Doctor(command) => command.examine()?.to_json(),
            _ => return Err(Error::Settings("this command is only for a shell".into())),
        })
    }

    fn parse(self) -> Result<ArgMatches> {
        let root = command();
        let own = find(&root, self.names)?;
        let mut words = Vec::from_iter(["wherefore".into()].into_iter().chain(self.names.iter().map(OsString::from)));
        for (name, value) in self.options {
            let is_named = |option: &&Arg| {
                option.get_long() == Some(&name) || option.get_short().is_some_and(|short| name == short.to_string())
            };
            let Some((option, long)) = own.get_arguments().find(is_named).and_then(|it| Some((it, it.get_long()?)))
            else {
                let known = own.get_arguments().filter_map(Arg::get_long).map(|long| format!("`--{long}`"));
                let known = Vec::from_iter(known).join(", ");
                return Err(Error::Settings(format!("`--{name}` is not an option; the options are {known}")));
            };
            let mut word = OsString::from(format!("--{long}"));
            match (value, option.get_action().takes_values()) {
                (Given::Truth(false), false) => continue,
                (Given::Truth(true), false) => {}
                (Given::Text(_), false) => return Err(Error::Settings(format!("`--{long}` must be true or false"))),
                // Such an option has a value that its name alone stands for.
                (Given::Truth(true), true) if option.get_num_args().is_some_and(|count| count.min_values() == 0) => {}
                (Given::Truth(truth), true) => word.push(format!("={truth}")),
                (Given::Text(text), true) => word.extend([OsString::from("="), text]),
            }
            words.push(word);
        }
        words.extend((!self.operands.is_empty()).then(|| "--".into()).into_iter().chain(self.operands));
        root.try_get_matches_from(words).map_err(refusal)
    }
}

/// clap's message, without its usage and its hints for a shell.
fn refusal(error: clap::Error) -> Error {
    let text = error.to_string();
    let cause = match error.kind() {
        ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => "required arguments are missing",
        _ => text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default(),
    };
    Error::Settings(Vec::from_iter(cause.lines().map(str::trim)).join(" "))
}

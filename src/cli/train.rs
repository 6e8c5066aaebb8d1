//! `wherefore train`, with a subcommand for each task.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, value_parser};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wherefore::engine::backend::Device;
use wherefore::run::options::{self, Merged};
use wherefore::run::{Event, Job, Options, Preparation, Sources, Task};
use wherefore::tasks::TaskKind;
use wherefore::{Error, Report, Result, with_task};

use super::page::{self, SCORES, plain};
use super::progress::{Progress, figure};
use super::signals::{Signals, survive_file_size_limit};
use super::{tell, tell_device};

const SETTINGS: &str = "settings";

/// The options that are the command's own, and not the library's.
#[derive(Default, Serialize, Deserialize, Args)]
#[serde(default)]
struct Pages {
    /// Also write the run's page with a few test samples quoted, to this file outside --out
    #[arg(long, value_name = "FILE")]
    quote: Option<PathBuf>,
}

pub fn with_tasks(train: Command) -> Command {
    let tasks = TaskKind::ALL.iter().map(|&kind| with_task!(kind, T => subcommand::<T>()));
    train.subcommand_required(true).arg_required_else_help(true).subcommands(tasks)
}

fn subcommand<T: Task<Settings: Args>>() -> Command {
    let file = Arg::new(SETTINGS).long(SETTINGS).value_name("FILE").value_parser(value_parser!(PathBuf));
    let file = file.help("A TOML file of these options, such as a run's settings.toml; the command line wins");
    let command = T::Settings::augment_args(Job::augment_args(Pages::augment_args(Command::new(T::NAME).arg(file))));
    let presets = T::presets().into_iter().filter_map(|(name, settings)| Some((name, T::resolve(&settings).ok()?)));
    let presets = Vec::from_iter(presets);
    let usage = format!("wherefore train {} [OPTIONS] --data <DATA> --out <DIR>", T::NAME);
    command.about(T::ABOUT).long_about(None).override_usage(usage).mut_args(|option| match option.get_long() {
        Some("data" | "out") => option.required_unless_present(SETTINGS),
        _ => with_defaults(option, &presets),
    })
}

/// Adds to an option's help the values that each kind of model's runs resolve it to.
fn with_defaults(option: Arg, presets: &[(&str, Options)]) -> Arg {
    let (name, help) = (option.get_long().unwrap_or_default(), option.get_help().map(ToString::to_string));
    let value = |options: &Options| options.get(name).filter(|value| !value.is_null()).map(plain);
    let values = Vec::from_iter(presets.iter().filter_map(|(model, options)| Some((model, value(options)?))));
    let Some(((_, first), help)) = values.first().zip(help.filter(|help| !help.contains("[default:"))) else {
        return option;
    };
    let defaults = match values.iter().all(|(_, value)| value == first) {
        true => first.clone(),
        false => Vec::from_iter(values.iter().map(|(model, value)| format!("{value} for {model}"))).join(", "),
    };
    option.help(format!("{help} [default: {defaults}]"))
}

/// Who asks for a run.
#[derive(Clone, Copy)]
pub enum Caller<'a> {
    /// The process ends with the run.
    Shell,
    /// A program, which has put any rows that it had in memory in files under this path.
    Program { scratch: Option<&'a Path> },
}

pub type OnEvent<'a> = &'a mut (dyn FnMut(Event) -> ControlFlow<()> + Send);

pub fn run(matches: &ArgMatches) -> Result<()> {
    survive_file_size_limit();
    let (mut progress, mut signals) = (Progress::new(), Signals::default());
    let outcome = start(matches, Caller::Shell, &mut |event| {
        progress.show(event);
        signals.flow()
    });
    drop(progress);
    if let Err(Error::Stopped { .. }) = outcome {
        signals.obey();
    }
    let (report, folder) = outcome?;
    summarise(&report);
    tell(format_args!("saved epoch {} in {}", report.best_epoch, folder.display()));
    signals.obey();
    Ok(())
}

/// Gives the report, and the folder that it is saved in.
pub fn start(matches: &ArgMatches, caller: Caller, on_event: OnEvent) -> Result<(Report, PathBuf)> {
    let task = |kind: &TaskKind| Some((*kind, matches.subcommand()?.1.subcommand_matches(kind.name())?));
    let (kind, matches) = TaskKind::ALL.iter().find_map(task).expect("clap requires a task");
    with_task!(kind, T => train::<T>(matches, caller, on_event))
}

/// The settings of `file`, or else the defaults, with whatever the command line spells out in their place.
fn settings<S>(file: Option<&Path>, matches: &ArgMatches) -> Result<(Pages, Job, S)>
where
    S: Args + Default + Serialize + serde::de::DeserializeOwned,
{
    let all = file.map(options::read::<Merged<Merged<Pages, Job>, S>>).transpose()?.unwrap_or_default();
    let (Merged { first: Merged { first: mut pages, second: mut job }, second: mut settings }, mut given) =
        (all, matches.clone());
    for id in matches.ids().filter(|id| matches.value_source(id.as_str()) == Some(ValueSource::DefaultValue)) {
        let _ = given.try_clear_id(id.as_str());
    }
    if given.contains_id("overwrite") || given.contains_id("resume") {
        (job.overwrite, job.resume) = (false, false);
    }
    let updated = pages.update_from_arg_matches(&given).and(job.update_from_arg_matches(&given));
    updated.and(settings.update_from_arg_matches(&given)).map_err(|error| Error::Settings(error.to_string()))?;
    Ok((pages, job, settings))
}

fn train<T: Task<Settings: Args>>(
    matches: &ArgMatches,
    caller: Caller,
    on_event: OnEvent,
) -> Result<(Report, PathBuf)> {
    let file = matches.get_one::<PathBuf>(SETTINGS).map(PathBuf::as_path);
    let (Pages { quote }, job, settings) = settings::<T::Settings>(file, matches)?;
    let mut recorded = job.clone();
    if let Caller::Program { scratch: Some(scratch) } = caller {
        let Sources { data, dev, test, .. } = &mut recorded.sources;
        [data, dev, test].into_iter().for_each(|path| drop(path.take_if(|path| path.starts_with(scratch))));
    }
    let mut run = recorded.run(&settings)?;
    run.write_pages = Some(page::write_run);
    let prepare = |device: &Device, how: &mut Preparation| {
        let is_shell = matches!(caller, Caller::Shell);
        if is_shell {
            tell_device(&device.name(), device.precision());
        }
        let given = matches.ids().filter(|id| matches.value_source(id.as_str()) == Some(ValueSource::CommandLine));
        how.given = given.map(|id| id.as_str().replace('_', "-")).collect();
        let mut prepared = job.sources.prepare::<T>(&settings, how)?;
        prepared.inputs.add("SETTINGS", file);
        quote.iter().try_for_each(|page| prepared.inputs.check_quotes(page, &run.folder))?;
        let prepared = Rc::new(prepared);
        // Freeing a large corpus piece by piece takes a tenth of the time to prepare it.
        std::mem::forget(is_shell.then(|| prepared.clone()));
        Ok(prepared)
    };
    let report = run.train_with::<T, _>(prepare, &mut *on_event)?;
    match quote {
        Some(_) if report.options.is_empty() => {
            let _ = on_event(Event::Note("nothing was trained, so no samples are quoted".into()));
        }
        Some(page) => page::write_quotes(&page, &report)?,
        None => {}
    }
    Ok((report, run.folder))
}

fn summarise(report: &Report) {
    if report.samples.test == 0 {
        return tell("there are no test samples, so the model has only its development scores");
    }
    let test = json!(report.test);
    let baselines = report.comparisons.get("baselines").and_then(Value::as_object).into_iter().flatten();
    let rows: Vec<_> = [(&report.variant, &test)].into_iter().chain(baselines).collect();
    let columns = || SCORES.iter().filter(|(key, _)| rows.iter().any(|(_, scores)| scores[key].is_number()));
    let headings: String = columns().map(|(_, heading)| format!("{heading:>7}")).collect();
    tell(format_args!("{:<25}{headings}", format!("{} test samples", report.samples.test)));
    for (name, scores) in &rows {
        let figures: String = columns().map(|(key, _)| format!("{:>7}", figure(scores[key].as_f64()))).collect();
        tell(format_args!("{:<25}{figures}", name.replace('_', " ")));
    }
}

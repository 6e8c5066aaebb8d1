//! What `--help` says after the options.

use clap::Command;

const EXIT_STATUS: &str = "\
Exit status:
  0  success, or the reader of the output has gone    4  the device is unusable or out of memory
  1  bad data, line or model                          5  a loss that is not finite, or a failed check
  2  bad arguments or settings                        6  a download failed
  3  a file cannot be read or written";

/// Each is shown by its command, and by `train` if it trains. The root shows the first few.
const EXAMPLES: &[&str] = &[
    "train conditional --data demo --out run",
    "predict run documents.jsonl",
    "predict run demo --explain",
    "doctor",
    "train conditional --data documents.jsonl --encoder google-bert/bert-base-chinese --out bert-run",
    "train direction --data relations.jsonl --encoder google-bert/bert-base-cased --out direction-run",
    "train conditional --data conditional-ecpe --vectors vectors.txt --fold 2 --out run --resume",
    "train conditional --settings run/settings.toml --data more.jsonl --out again",
    "train direction --data relations.xlsx --encoder ./spanbert --target causal --out causal-run --resume",
    "train conditional --data train.txt --dev valid.txt --test test.txt --out run --quote samples.html",
    "train direction --data more.jsonl --init direction-run --no-test --out final",
    "train spans --data causal-news --encoder FacebookAI/roberta-base --out spans-run",
    "train pairs --data train.txt --dev valid.txt --test test.txt --encoder google-bert/bert-base-chinese --out pairs-run",
    "predict spans-run posts.txt --explain",
    "predict pairs-run stories.csv --column body --conditions run",
    "experiment table4 --data conditional-ecpe --protocol paper --out study",
    "experiment table2 --data demo --fold 0,1 --epochs 3 --out study",
    "experiment grid.toml --shard 0/4 --out study",
    "predict direction-run - --gpu 1",
    "eval run labelled.jsonl",
    "eval run demo --include-seen",
    "sample documents.jsonl --out samples.jsonl -n 3",
    "convert eventstoryline EventStoryLine --out relations.jsonl",
    "convert crest relations.xlsx --out relations.csv",
    "export bert-run --out encoder",
    "gradcheck",
    "gradcheck --only WE-SA --device cuda",
    "bench --data demo",
    "tune --data conditional-ecpe --encoder google-bert/bert-base-chinese",
    "tune --workload w3 --data relations.jsonl --encoder google-bert/bert-base-cased",
    "doctor --gpu 1 --json",
    "completions bash > ~/.local/share/bash-completion/completions/wherefore",
    "completions zsh > ~/.zfunc/_wherefore",
    "completions fish > ~/.config/fish/completions/wherefore.fish",
];
const FIRST_FEW: usize = 4;

pub fn with_examples(root: Command) -> Command {
    let first_few = list(EXAMPLES[..FIRST_FEW].iter());
    root.after_help(format!("{first_few}\n\n{EXIT_STATUS}")).mut_subcommands(|command| below("", command))
}

fn below(parents: &str, command: Command) -> Command {
    let path = format!("{parents}{} ", command.get_name());
    let examples = list(EXAMPLES.iter().filter(|example| format!("{example} ").starts_with(&path)));
    let own = command.get_after_help().map(|own| format!("{own}\n\n")).unwrap_or_default();
    command.after_help(own + &examples).mut_subcommands(|command| below(&path, command))
}

fn list<'a>(examples: impl Iterator<Item = &'a &'a str>) -> String {
    examples.fold("Examples:".into(), |list, example| format!("{list}\n  wherefore {example}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_and_they_parse() {
        let root = crate::cli::command();
        for example in EXAMPLES {
            let arguments = ["wherefore"].into_iter().chain(example.split(' ').take_while(|word| *word != ">"));
            root.clone().try_get_matches_from(arguments).unwrap_or_else(|error| panic!("{example}: {error}"));
        }
        let mut commands = vec![&root];
        while let Some(command) = commands.pop() {
            assert!(command.get_after_help().unwrap().to_string().contains("Examples:\n"), "{command}");
            commands.extend(command.get_subcommands());
        }
    }
}

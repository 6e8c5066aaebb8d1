//! Options from a TOML file, and the one that each run saves.

use serde_json::json;

use crate::{Desk, SMALL};

#[test]
fn a_run_is_repeated_from_its_saved_settings() {
    let desk = Desk::new().with_small_corpus().with_checkpoints().with_relations();
    let runs = [
        ("conditional", format!("--data small.jsonl {SMALL} --no-mask -n 1 --dropout 0.25 --seed {}", u64::MAX)),
        ("conditional", "--data small.jsonl --encoder albert --hidden 4 --freeze 1 --context concat".into()),
        ("conditional", "--data small.jsonl --encoder bert --hidden 4 --tune-thresholds false".into()),
        ("direction", "--data relations.jsonl --encoder bert --target causal --optimizer lamb".into()),
    ];
    for (task, options) in runs {
        desk.run(&format!("train {task} {options} --device cpu --max-steps 3 --out first --overwrite"));
        let saved = String::from_utf8(desk.read("first/settings.toml")).unwrap();
        for default in [
            "\nepochs = ",
            "\nlearning-rate = ",
            "\nsplit-tokens = ",
            &format!("\nprecision = \"{}\"", crate::precision::precisions()[0]),
        ] {
            assert!(saved.contains(default), "no {default:?} in\n{saved}");
        }
        assert!(!saved.contains("overwrite") && !saved.contains("first"), "{saved}");
        desk.run(&format!("train {task} --settings first/settings.toml --out again --overwrite"));
        for file in ["model.safetensors", "origin.json", "settings.toml"] {
            assert!(desk.read(&format!("first/{file}")) == desk.read(&format!("again/{file}")), "{options}: {file}");
        }
    }
}

#[test]
fn the_command_line_overrules_the_file() {
    let desk = Desk::new().with_small_corpus();
    let lines = "\u{feff}# A comment\r\ndata = 'small.jsonl'\r\nout = 'run'\r\ndevice = 'cpu'\r\nhidden = 4\r\n\
                 max-steps = 9\r\nno-mask = true\r\nno-aggregate = false\r\nresume = true\r\nlearning-rate = 1e-2";
    desk.write("mine.toml", lines);
    desk.run("train conditional --max-steps 2 --settings mine.toml --overwrite");
    let (metrics, config) = (desk.read_json("run/metrics.json"), desk.read_json("run/config.json"));
    assert!(metrics["steps"] == 2 && metrics["variant"] == "WE-SA+P", "{metrics}");
    assert_eq!(config["training"]["recipe"]["optimizer"]["learning_rate"], 0.01);
}

#[test]
fn a_fault_in_the_file_is_named_with_its_line() {
    let desk = Desk::new();
    let faults = [
        ("batch_size = 8", "`batch_size` is not a setting"),
        ("settings = 'other.toml'", "`settings` is not a setting"),
        ("\"\\u001b[31mkey\" = 1", "`\\u{1b}[31mkey` is not a setting"),
        ("[training]\nepochs = 3", "`training` is not a setting"),
        ("epochs = -1", "`epochs` cannot be -1"),
        ("epochs = [1, 2]", "one finite number"),
        ("dropout = nan", "one finite number"),
        ("context = 'none'", "one of `concat`, `bilstm`"),
        ("no-mask = 1", "expected a boolean"),
        ("encoder = bert", "quoted"),
        ("data = 'twice'", "duplicate key"),
    ];
    for (line, cause) in faults {
        desk.write("mine.toml", format!("data = 'demo'\n\n{line}\n"));
        desk.refuses("train conditional --settings mine.toml --out run", &["mine.toml:3:", cause]);
    }
    desk.refuses("train conditional --settings missing.toml", &["missing.toml"]);
    assert!(!desk.path("run").exists());
}

#[test]
fn a_log_gets_lines_and_no_progress_bar() {
    let desk = Desk::new().with_small_corpus().with("TERM", "xterm").with("CLICOLOR_FORCE", 1);
    let log =
        desk.run(&format!("train conditional --data small.jsonl {SMALL} --device cpu --epochs 2 --out run")).errors;
    assert!(log.contains("epoch  2") && !log.contains(['\r', '\u{1b}', '█', '░']), "{log}");
}

#[test]
fn help_shows_the_defaults_that_runs_use_whatever_their_optimizer() {
    let desk = Desk::new().with_small_corpus().with_checkpoints().with_relations();
    for (task, options, model) in [
        ("conditional", "--data small.jsonl --hidden 4", "the BiLSTM"),
        ("conditional", "--data small.jsonl --hidden 4 --encoder bert", "joint"),
        ("conditional", "--data small.jsonl --hidden 4 --encoder bert --context concat", "other pretrained contexts"),
        ("direction", "--data relations.jsonl --encoder bert", "direction"),
    ] {
        let help = desk.run(&format!("train {task} --help")).output;
        let shown = |option: &str| {
            let defaults = help.split(&format!(" --{option} <")).nth(1).unwrap().split("[default: ").nth(1).unwrap();
            let defaults = defaults.split(']').next().unwrap();
            let text = defaults.split(&format!(" for {model}")).next().unwrap().rsplit(' ').next().unwrap();
            text.parse::<f64>().map_or_else(|_| json!(text), |number| json!(number))
        };
        for optimizer in ["", "--optimizer adam", "--optimizer lamb"] {
            desk.run(&format!("train {task} {options} {optimizer} --device cpu --max-steps 0 --out run --overwrite"));
            let used = &desk.read_json("run/origin.json")["settings"];
            let options =
                ["epochs", "batch-size", "learning-rate", "head-rate-multiplier", "warmup", "schedule", "clip"];
            for option in
                options.into_iter().chain(["optimizer", "weight-decay"].into_iter().filter(|_| optimizer.is_empty()))
            {
                let used = used[option].as_f64().map_or(used[option].clone(), |number| json!(number));
                assert_eq!(used, shown(option), "{model} {optimizer}: {option}");
            }
        }
    }
}

#[test]
fn the_multiplier_scales_the_first_step_of_the_head_and_of_nothing_else() {
    let desk = Desk::new().with_small_corpus().with_checkpoints();
    let train = |options: &str| {
        let model = "--data small.jsonl --hidden 4 --encoder bert --weight-decay 0 --learning-rate 0.01";
        desk.run(&format!("train conditional {model} --device cpu --precision f32 --out run --overwrite {options}"));
        ["encoder.encoder.layer.1.output.LayerNorm.bias", "projection.weight"]
            .map(|name| desk.tensor("run/model.safetensors", name))
    };
    let start = train("--max-steps 0");
    let [same, tripled] = [1, 3].map(|times| train(&format!("--max-steps 1 --head-rate-multiplier {times}")));
    assert!(same[0] != start[0] && same[0] == tripled[0]);
    for (head, rate) in [(&same[1], 0.01), (&tripled[1], 0.03)] {
        // Adam's first step is as long as its rate.
        let longest = head.iter().zip(&start[1]).map(|(now, was)| (now - was).abs()).fold(0.0, f32::max);
        assert!((longest / rate - 1.0).abs() < 1e-3, "{longest} at {rate}");
    }
}

#[test]
fn the_schedule_and_the_clipping_can_each_be_set() {
    let desk = Desk::new().with_small_corpus();
    let weights = |options: &str| {
        desk.run(&format!(
            "train conditional --data small.jsonl {SMALL} --device cpu --max-steps 4 --out run --overwrite {options}"
        ));
        desk.read("run/model.safetensors")
    };
    let usual = weights("");
    assert!(usual == weights("--warmup 0 --schedule constant --clip 1e9"));
    assert!(["--warmup 0.5", "--schedule linear", "--clip 1e-6"].into_iter().all(|options| weights(options) != usual));
}

//! Training and using the conditional model on the CPU.

use approx::{abs_diff_eq, relative_eq};
use safetensors::SafeTensors;
use serde_json::json;

use crate::{Desk, SMALL, number};

fn train(extra: &str) -> String {
    format!("train conditional --data small.jsonl --device cpu --epochs 2 {SMALL} {extra}")
}

#[test]
fn the_defaults_learn_the_demo_and_find_its_conditions() {
    let desk = Desk::new();
    let training = desk.run("train conditional --data demo --out run --device cpu");
    assert!(
        training.errors.contains("synthetic") && training.errors.contains("device: CPU") && training.output.is_empty()
    );
    let metrics = desk.read_json("run/metrics.json");
    assert!(number(&metrics["test"]["auc"]) >= 0.9, "{}", metrics["test"]);
    // Sampling splices other documents' conditions in as non-conditions. The mask sees each clause alone and cannot
    // tell them apart, which caps gF1 near 0.87 on samples; on the documents themselves nothing does.
    assert!(number(&metrics["test"]["gf1"]) >= 0.85, "{}", metrics["test"]);
    assert!(number(&desk.run("eval run demo -n 0 --device cpu").json()["gf1"]) >= 0.99);
    assert!(number(&metrics["samples_per_second"]) > 0.0 && metrics["baselines"]["always_causal"]["auc"] == 0.5);

    let document = |first| json!({"clauses": [first, "the dinner was all seafood", "she felt let down"], "emotion": 2, "causes": [1]});
    let input = format!("{}\n{}", document("Mia is allergic to shellfish"), document("Mia has two cousins"));
    let predictions = desk.attempt("predict run - --device cpu", &input).lines();
    let answers: Vec<_> =
        predictions.iter().map(|line| json!([line["id"], line["causal"], line["conditions"]])).collect();
    assert_eq!(answers, [json!([1, true, [0]]), json!([2, false, []])]);
}

#[test]
fn the_saved_model_is_the_best_epochs() {
    let desk = Desk::new().with_small_corpus();
    let long = "train conditional --data small.jsonl --device cpu --learning-rate 0.05";
    desk.run(&format!("{long} {SMALL} --epochs 12 --out long"));
    let metrics = desk.read_json("long/metrics.json");
    let best = metrics["best_epoch"].as_u64().unwrap() as usize;
    let aucs: Vec<f64> =
        metrics["epochs"].as_array().unwrap().iter().map(|epoch| number(&epoch["development"]["auc"])).collect();
    assert!(best < 12 && aucs.iter().all(|&auc| auc <= aucs[best - 1]), "epoch {best} of {aucs:?}");
    desk.run(&format!("{long} {SMALL} --epochs {best} --out short"));
    assert!(desk.read("long/model.safetensors") == desk.read("short/model.safetensors"));
    assert_eq!(metrics["test"], desk.read_json("short/metrics.json")["test"]);
}

#[test]
fn a_seed_fixes_every_bit_whatever_the_threads() {
    let desk = Desk::new().with_small_corpus();
    let weights = |name: &str, extra: &str| {
        desk.run(&train(&format!("--out {name} {extra}")));
        desk.read(&format!("{name}/model.safetensors"))
    };
    let first = weights("a", "--threads 1");
    assert!(first == weights("b", "--threads 3") && first != weights("c", "--seed 1"));
}

#[test]
fn what_a_variant_does_not_compute_is_null() {
    let desk = Desk::new().with_small_corpus();
    desk.run(&train("--out run --context bilstm --no-mask --no-aggregate --protocol paper --fold 4 --max-steps 3"));
    let metrics = desk.read_json("run/metrics.json");
    assert!(metrics["steps"] == 3 && metrics["variant"] == "WE-BL" && metrics["test"].get("gf1").is_none());
    let predictions = desk.run("predict run small.jsonl --device cpu").lines();
    assert!(predictions.iter().map(|line| &line["id"]).eq(&(0..40).map(|id| json!(id)).collect::<Vec<_>>()));
    for field in ["probability_without_context", "clause_probabilities", "conditions"] {
        assert_eq!(predictions[0].get(field), Some(&json!(null)));
    }
}

#[test]
fn eval_scores_what_predict_says() {
    let desk = Desk::new().with_small_corpus();
    desk.run(&train("--out run"));
    desk.run("sample small.jsonl --out samples.jsonl");
    let samples = String::from_utf8(desk.read("samples.jsonl")).unwrap();
    let predictions = desk.run("predict run samples.jsonl --device cpu").lines();
    let right = samples
        .lines()
        .zip(&predictions)
        .filter(|(line, said)| line.contains("\"label\":1") == (said["causal"] == true));
    let scores = desk.run("eval run samples.jsonl --include-seen --device cpu").json();
    assert_eq!((number(&scores["accuracy"]), predictions.len()), (right.count() as f64 / 240.0, 240));
    assert_eq!(desk.run("eval run small.jsonl --include-seen --device cpu").json()["auc"], scores["auc"]);
}

#[test]
fn word_vectors_are_frozen_unless_tuned() {
    let desk = Desk::new().with_small_corpus();
    desk.write("vectors.txt", "3 2\nevent 0.5 -0.25\nfeeling 1 2\nunseen 3 4\n");
    let rows = |name: &str, extra: &str| {
        desk.run(&format!("train conditional --data small.jsonl --device cpu --epochs 1 --hidden 4 --vectors vectors.txt --out {name} {extra}"));
        let weights = desk.read(&format!("{name}/model.safetensors"));
        bytemuck::pod_collect_to_vec::<u8, f32>(
            SafeTensors::deserialize(&weights).unwrap().tensor("embedding.weight").unwrap().data(),
        )
    };
    assert_eq!(rows("frozen", ""), [0.0, 0.0, 0.5, -0.25, 1.0, 2.0, 3.0, 4.0, 0.0, 0.0]);
    assert_eq!(desk.read_text("frozen/vocab.txt"), "[UNK]\nevent\nfeeling\nunseen\n \"[LOWER CASE]\"\n");
    let tuned = rows("tuned", "--tune-vectors");
    assert!(tuned.len() > 8 && tuned[2] != 0.5 && abs_diff_eq!(tuned[2], 0.5, epsilon = 0.01), "{tuned:?}");
    desk.refuses(&train("--out wrong --vectors vectors.txt"), &["vectors.txt", "2 wide", "is 8"]);
}

#[test]
fn concat_takes_as_much_context_as_it_has_slots() {
    let desk = Desk::new().with_small_corpus();
    desk.run(&train("--out run --context concat"));
    let document = |clauses: usize, causes: &[usize]| {
        json!({"clauses": vec!["event 1"; clauses], "emotion": 0, "causes": causes}).to_string()
    };
    desk.write("input.jsonl", [document(77, &[1]), document(78, &[1]), document(1, &[0])].join("\n"));
    let answers =
        desk.refuses("predict run input.jsonl --device cpu", &["input.jsonl:2: ", "76 context clauses"]).lines();
    assert_eq!(Vec::from_iter(answers.iter().map(|answer| answer["error"].is_string())), [false, true, false]);
}

#[test]
fn a_damaged_folder_is_named() {
    let desk = Desk::new().with_small_corpus();
    desk.run(&train("--out run"));
    let config = String::from_utf8(desk.read("run/config.json")).unwrap();
    let edits = [
        ("\"format_version\": 3", "\"format_version\": 99", "newer"),
        ("\"hidden_size\": 6", "\"hidden_size\": 7", "word_lstm.weight_ih_l0 is F32 [24, 8]"),
        ("\"hidden_size\": 6", "\"hidden_size\": 1000000", "from 1 to"),
        ("\"mask\": true", "\"mask\": false", "no tensor mask.bias"),
    ];
    for (from, to, cause) in edits {
        desk.write("run/config.json", config.replacen(from, to, 1));
        desk.refuses("predict run small.jsonl --device cpu", &[cause]);
    }
    desk.write("run/config.json", config);
    desk.write("run/model.safetensors", &desk.read("run/model.safetensors")[..2000]);
    desk.refuses("predict run small.jsonl --device cpu", &["model.safetensors", "not a whole"]);
    desk.refuses("predict nowhere small.jsonl --device cpu", &["nowhere", "no config.json"]);
}

#[test]
fn nothing_is_overwritten_unasked() {
    let desk = Desk::new().with_small_corpus();
    desk.run(&train("--out run"));
    let (weights, corpus) = (desk.read("run/model.safetensors"), desk.read("small.jsonl"));
    desk.refuses(&train("--out run --seed 1"), &["--overwrite"]);
    desk.refuses("sample small.jsonl --out ./small.jsonl", &["this is the input"]);
    assert!(weights == desk.read("run/model.safetensors") && corpus == desk.read("small.jsonl"));
    desk.run(&train("--out run --seed 1 --overwrite"));
    assert!(weights != desk.read("run/model.safetensors"));
}

#[test]
fn bad_settings_are_refused() {
    let desk = Desk::new().with_small_corpus();
    let cases = [
        ("--fold 5", "from 0 to 4"),
        ("--heads 5", "5 heads"),
        ("--dropout 1", "less than 1"),
        ("--weight-decay NaN", "--weight-decay"),
        ("--head-rate-multiplier 10", "for a pretrained encoder"),
        ("--warmup 100", "from 0 to 1"),
        ("--learning-rate 1e30", "lower `--learning-rate`"),
    ];
    for (setting, cause) in cases {
        desk.refuses(&train(&format!("--out run {setting}")), &[cause]);
    }
}

#[test]
fn convert_writes_ecpe_as_json_lines() {
    let desk = Desk::new();
    desk.write("corpus.txt", "7 2 1\r\n(2, 1)\r\n1,null,null,it rained, again\r\n2,sadness,sad,she was sad\r\n");
    desk.run("convert ecpe corpus.txt --out corpus.jsonl");
    let document = desk.read_json("corpus.jsonl");
    let expected = json!([["it rained, again", "she was sad"], 1, [0], true]);
    assert_eq!(
        json!([document["clauses"], document["emotion"], document["causes"], document["conditional"]]),
        expected
    );
}

#[test]
fn gradcheck_lists_each_tensor_and_fails_past_its_tolerance() {
    let desk = Desk::new();
    let report = desk.run("gradcheck --device cpu --only WE-SA").output;
    assert!(report.lines().any(|line| line.starts_with("WE-SA+C+P") && line.ends_with("mask.bias: ok")), "{report}");
    desk.run("gradcheck --device cpu --precision f32 --threads 1");
    desk.refuses("gradcheck --device cpu --only WE-SA --tolerance 1e-15", &["tensors failed"]);
}

#[test]
fn output_goes_through_a_link_and_keeps_its_mode() {
    use std::os::unix::fs::PermissionsExt;

    let desk = Desk::new().with_small_corpus();
    desk.write("private.jsonl", "old");
    std::fs::set_permissions(desk.path("private.jsonl"), PermissionsExt::from_mode(0o600)).unwrap();
    std::os::unix::fs::symlink("private.jsonl", desk.path("link.jsonl")).unwrap();
    desk.run("sample small.jsonl --out link.jsonl");
    assert!(
        desk.path("link.jsonl").is_symlink()
            && desk.path("private.jsonl").metadata().unwrap().permissions().mode() & 0o777 == 0o600
    );
    assert_eq!(desk.run("sample small.jsonl --out -").output.as_bytes(), desk.read("private.jsonl"));
}

#[test]
fn predict_says_when_it_does_not_know_the_words() {
    let desk = Desk::new().with_small_corpus();
    desk.run(&train("--out run"));
    let foreign =
        json!({"clauses": ["il pleuvait encore", "elle était feeling"], "emotion": 1, "causes": [0]}).to_string();
    assert!(desk.attempt("predict run - --device cpu", &foreign).errors.contains("83% of the words are unknown"));
    assert!(!desk.run("predict run small.jsonl --device cpu").errors.contains("unknown"));
}

#[test]
fn the_losses_by_stretch_and_by_epoch_have_the_same_total() {
    let desk = Desk::new().with_small_corpus();
    let log =
        desk.run(&format!("train conditional --data small.jsonl --device cpu --epochs 3 {SMALL} --out run")).errors;
    let metrics = desk.read_json("run/metrics.json");
    let (stretches, mut previous) = (metrics["losses"].as_array().unwrap(), 0.0);
    let by_stretch: f64 = stretches
        .iter()
        .map(|stretch| {
            let step = number(&stretch["step"]);
            number(&stretch["loss"]) * (step - std::mem::replace(&mut previous, step))
        })
        .sum();
    let by_epoch: f64 =
        metrics["epochs"].as_array().unwrap().iter().map(|epoch| number(&epoch["loss"]) * previous / 3.0).sum();
    assert!(
        previous == number(&metrics["steps"]) && relative_eq!(by_stretch, by_epoch, max_relative = 1e-9),
        "{by_stretch} {by_epoch}"
    );
    assert!(stretches.len() >= 9 && log.lines().filter(|line| line.starts_with("step")).count() == stretches.len());
}

//! The joint model, from the tiny checkpoints.

use safetensors::SafeTensors;
use serde_json::{Value, json};

use crate::{Desk, number};

const TRAIN: &str = "train conditional --device cpu --threads 1 --hidden 5";

fn desk() -> Desk {
    Desk::new().with_small_corpus().with_checkpoints()
}

/// Rain, wherever it stands, is the condition of being sad.
fn write_rain(desk: &Desk) {
    let sample = |index: usize| {
        let (scene, found) = (index % 2, index / 2 % 2);
        let mut clauses = [["rain", "dog"][found], "quiz", ["picnic", "boat"][scene], "sad"];
        let place = index / 4 % 2;
        clauses.swap(0, place);
        let serial = format!("x{}{}", char::from(b'a' + (index / 26) as u8), char::from(b'a' + (index % 26) as u8));
        let (clauses, conditions) =
            ([&clauses[..], &[&serial]].concat(), Vec::from_iter((found == 0).then_some(place)));
        let line = json!({"clauses": clauses, "emotion": 3, "causes": [2], "conditional": true, "conditions": conditions, "label": usize::from(found == 0), "group": index.to_string()});
        format!("{line}\n")
    };
    desk.write("rain.jsonl", (0..640).map(sample).collect::<String>());
}

#[test]
fn it_is_the_default_learns_the_condition_and_keeps_its_thresholds() {
    let desk = desk();
    write_rain(&desk);
    desk.run(&format!("{TRAIN} --data rain.jsonl --encoder albert --epochs 10 --learning-rate 2e-3 --out run"));
    let (metrics, config) = (desk.read_json("run/metrics.json"), desk.read_json("run/config.json"));
    assert_eq!(
        (&metrics["variant"], &config["training"]["recipe"]["optimizer"]["kind"]),
        (&json!("AB-JT+C+P"), &json!("adamw"))
    );
    assert!(number(&metrics["test"]["auc"]) > 0.95 && number(&metrics["test"]["gf1"]) > 0.9, "{}", metrics["test"]);
    assert!(config["thresholds"] == metrics["thresholds"] && config["thresholds"]["condition"] != 0.1);

    std::fs::remove_dir_all(desk.path("albert")).unwrap();
    let [causal, condition] = ["causal", "condition"].map(|name| number(&config["thresholds"][name]));
    for answer in desk.run("predict run rain.jsonl --device cpu").lines() {
        let above = |&clause: &usize| answer["clause_probabilities"][clause].as_f64() > Some(condition);
        assert_eq!(answer["causal"], number(&answer["probability"]) > causal);
        assert!(answer["threshold"] == causal && answer["condition_threshold"] == condition);
        assert_eq!(answer["conditions"], json!(Vec::from_iter((0..5).filter(above))));
    }
}

#[test]
fn a_long_document_keeps_the_clauses_nearest_the_pair_and_says_which_it_lost() {
    let desk = desk();
    desk.run(&format!("{TRAIN} --data small.jsonl --encoder bert --max-length 20 --max-steps 1 --out run"));
    let document = |clauses: usize, cause: usize| json!({"clauses": vec!["rain"; clauses], "emotion": cause + 1, "causes": [cause]});
    desk.write("long.jsonl", format!("{}\n{}", document(8, 3), document(12, 5)));
    let finished = desk.run("predict run long.jsonl --device cpu");
    let [short, long] = &finished.lines()[..] else { panic!("{}", finished.output) };
    assert!(short.get("left_out").is_none() && long["left_out"] == json!([0, 1, 10, 11]), "{long}");
    assert!(finished.errors.contains("long.jsonl:2: to fit in 20 tokens"), "{}", finished.errors);
    // What is left is the short document.
    let probabilities = |answer: &Value| answer["clause_probabilities"].as_array().unwrap().clone();
    assert_eq!(probabilities(long), [vec![Value::Null; 2], probabilities(short), vec![Value::Null; 2]].concat());
    assert_eq!(long["probability"], short["probability"]);
}

#[test]
fn each_kind_of_sample_is_scored_and_fresh_samples_leave_the_counts_alone() {
    let desk = desk();
    let run = |out: &str, fresh: bool| {
        desk.run(&format!("{TRAIN} --data small.jsonl --encoder bert --epochs 2 --fresh-samples {fresh} --out {out}"));
        desk.read_json(&format!("{out}/metrics.json"))
    };
    let (fresh, fixed) = (run("fresh", true), run("fixed", false));
    assert!(fresh["samples"] == fixed["samples"] && fresh["steps"] == fixed["steps"]);
    assert!(fresh["epochs"][0] == fixed["epochs"][0] && fresh["epochs"][1]["loss"] != fixed["epochs"][1]["loss"]);
    let kinds = ["original", "context_replaced", "other_context_replaced", "conditions_replaced", "emotion_replaced"];
    assert_eq!(kinds.map(|kind| number(&fresh["kinds"][kind]["samples"])), [8.0, 8.0, 4.0, 12.0, 16.0]);
    assert_eq!(fresh["samples"]["test"], 48);
}

#[test]
fn settings_for_another_model_are_refused() {
    let desk = desk();
    for (settings, phrase) in [
        ("--context joint", "needs a pretrained encoder"),
        ("--encoder bert --max-length 65", "from 16 to 64"),
        ("--encoder bert --context concat --max-length 32", "is for `--context joint`"),
        ("--encoder bert --share-clauses", "`--share-clauses` is for"),
        ("--balanced-samples", "is for `--context joint`"),
        ("--protocol paper --fresh-samples", "drawn from the test documents"),
    ] {
        desk.refuses(&format!("{TRAIN} --data small.jsonl --out run {settings}"), &[phrase]);
    }
}

#[test]
fn any_number_of_causes_is_answered_and_each_counts() {
    let desk = desk();
    desk.run(&format!("{TRAIN} --data small.jsonl --encoder bert --max-steps 1 --out run --precision f32"));
    let line = |first: &str, causes: &[usize]| {
        let clauses = [first, "quiz", "boat", "dog", "picnic", "sad", "dinner", "rain"];
        format!("{}\n", json!({"clauses": clauses, "emotion": 5, "causes": causes}))
    };
    let all = [0, 1, 2, 3, 4, 5, 7];
    desk.write("many.jsonl", [line("rain", &all), line("dog", &all), line("rain", &all[1..])].concat());
    let answers = desk.run("predict run many.jsonl --device cpu").lines();
    let context = |answer: &Value| Vec::from_iter((0..8).filter(|&at| answer["clause_probabilities"][at].is_number()));
    assert_eq!([context(&answers[0]), context(&answers[2])], [vec![6], vec![0, 6]]);
    assert_ne!(answers[0]["probability"], answers[1]["probability"], "the farthest cause is read");
}

#[test]
fn twins_are_trained_on_by_default_and_the_test_samples_stay_the_papers() {
    let desk = desk();
    let run = |out: &str, options: &str| {
        desk.run(&format!("{TRAIN} --data small.jsonl --encoder bert --epochs 1 --out {out} {options}"));
        let ids = desk.read_lines(&format!("{out}/test_predictions.jsonl")).into_iter().map(|line| line["id"].clone());
        (desk.read_json(&format!("{out}/metrics.json")), Vec::from_iter(ids))
    };
    let ((twins, tested), (papers, expected)) = (run("twins", ""), run("papers", "--balanced-samples false"));
    assert_eq!(tested, expected);
    assert_ne!(twins["samples"]["train"], papers["samples"]["train"]);
    let by_kind = [twins, papers].map(|metrics| metrics["epochs"][0]["development"]["kind_accuracy"].is_number());
    assert_eq!(by_kind, [true, false]);
}

#[test]
fn an_exported_encoder_has_the_trained_tensors_and_opens_as_a_checkpoint() {
    let desk = desk();
    desk.run(&format!("{TRAIN} --data small.jsonl --encoder albert --max-steps 2 --out run"));
    desk.run("export run --out encoder");
    let [trained, exported] = ["run", "encoder"].map(|folder| desk.read(&format!("{folder}/model.safetensors")));
    let [trained, exported] = [&trained, &exported].map(|bytes| SafeTensors::deserialize(bytes).unwrap());
    assert_eq!(exported.len(), trained.names().iter().filter(|name| name.starts_with("encoder.")).count());
    assert!(exported.iter().all(|(name, tensor)| trained.tensor(&format!("encoder.{name}")).unwrap() == tensor));
    desk.run(&format!("{TRAIN} --data small.jsonl --encoder encoder --max-steps 1 --out again"));

    desk.refuses("export run --out run", &["has files in it already"]);
    desk.run(&format!("{TRAIN} --data small.jsonl --max-steps 1 --out bilstm"));
    desk.refuses("export bilstm --out none", &["has a BiLSTM"]);
}

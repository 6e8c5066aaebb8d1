//! What a model says, and what it leaves unsaid.

use approx::assert_abs_diff_eq;
use serde_json::{Value, json};

use crate::{Desk, SMALL, number};

const OUTPUTS: [&str; 3] = ["clause_probabilities", "conditions", "probability_without_context"];

fn train(options: &str) -> String {
    format!("train conditional --data small.jsonl --device cpu {SMALL} --epochs 1 --out run --overwrite {options}")
}

impl Desk {
    /// Which of [`OUTPUTS`] the model in `run` gives.
    fn outputs(&self) -> [bool; 3] {
        let answers = self.run("predict run small.jsonl --device cpu").lines();
        OUTPUTS.map(|field| answers.iter().any(|answer| !answer.get(field).unwrap().is_null()))
    }

    /// Makes the folder `run` look as one of format 2 did.
    pub fn as_format_2(&self) {
        let mut config = self.read_json("run/config.json");
        config["format_version"] = json!(2);
        config.as_object_mut().unwrap().remove("taught");
        self.write("run/config.json", config.to_string());
        std::fs::remove_file(self.path("run/seen-digests.txt")).unwrap();
    }
}

#[test]
fn what_was_not_taught_is_null_in_a_new_folder_and_an_old_one() {
    let cases: [(&[&str], _, _); 5] = [
        (&[], "", [true; 3]),
        (&["conditions", "conditional"], "", [false; 3]),
        (&["conditions"], "", [false, false, true]),
        (&[], "--mask-weight 0", [false, false, true]),
        (&[], "--no-without-context-loss", [true, true, false]),
    ];
    for (removed, options, expected) in cases {
        let desk = Desk::new().with_small_corpus();
        desk.edit_lines("small.jsonl", |document| removed.iter().for_each(|&field| document[field] = Value::Null));
        desk.run(&train(&format!("{options} --quote quotes.html")));
        assert_eq!(desk.outputs(), expected, "{removed:?} {options}");
        let scores = [desk.read_json("run/metrics.json")["test"].clone(), desk.run("eval run small.jsonl").json()];
        assert!(scores.iter().all(|scores| scores.get("gf1").unwrap().is_number() == expected[0]));
        assert_eq!(desk.read_text("quotes.html").contains("<data value"), expected[0]);
        let explained = desk.run("predict run small.jsonl --device cpu --explain").output;
        assert_eq!(explained.contains("was not taught") && !explained.contains("  condition "), !expected[0]);
        desk.as_format_2();
        assert_eq!(desk.outputs(), expected, "format 2: {removed:?} {options}");
    }
}

#[test]
fn a_pair_that_needs_no_condition_has_none_listed() {
    let desk = Desk::new();
    desk.run("train conditional --data demo --device cpu --hidden 8 --embedding-size 16 --epochs 6 --learning-rate 0.02 --out run");
    // The first clause is a condition in other documents, and the mask sees each clause alone.
    let line = |cause, emotion| json!({"clauses": ["Mia is allergic to shellfish", cause, emotion], "emotion": 2, "causes": [1]});
    let lines =
        [line("Mia won the lottery", "she was delighted"), line("the dinner was all seafood", "she felt let down")];
    let answers = desk.attempt("predict run - --device cpu", &format!("{}\n{}", lines[0], lines[1])).lines();
    assert!(answers.iter().all(|it| number(&it["clause_probabilities"][0]) > number(&it["condition_threshold"])));
    assert!(number(&answers[0]["probability_without_context"]) > 0.5, "{}", answers[0]);
    assert_eq!([&answers[0]["conditions"], &answers[1]["conditions"]], [&json!([]), &json!([0])]);
}

#[test]
fn a_bad_line_gets_its_error_whatever_is_around_it() {
    let desk = Desk::new().with_small_corpus().with_checkpoints();
    let line = |id: &str, clauses: &[&str], causes: &[usize]| {
        json!({"id": id, "clauses": clauses, "emotion": 0, "causes": causes}).to_string().into_bytes()
    };
    let good = line("good", &["feeling 1", "event 2"], &[1]);
    let bad = [
        (line("many", &["event"; 5], &[1, 2, 3, 4]), json!("many"), "4 causes"),
        (line("foreign", &["она расстроилась 1", "была рыба"], &[1]), json!("foreign"), "unknown to the model"),
        (line("range", &["event"], &[7]), json!("range"), "out of range"),
        (b"{\"id\": ".to_vec(), Value::Null, "JSON"),
        (b"{\"clauses\": [\"\xff\"]}".to_vec(), Value::Null, "UTF-8"),
    ];
    for options in [SMALL, "--encoder albert --hidden 4", "--encoder bert --context concat --hidden 4"] {
        desk.run(&format!(
            "train conditional --data small.jsonl --device cpu {options} --max-steps 1 --out run --overwrite"
        ));
        // The joint model takes any number of causes.
        for (bad, id, cause) in &bad[usize::from(options.contains("albert"))..] {
            for pattern in [&[true][..], &[true, false], &[false, true, true, false]] {
                let lines = Vec::from_iter(pattern.iter().map(|&is_bad| if is_bad { &bad[..] } else { &good[..] }));
                desk.write("input.jsonl", lines.join(&b'\n'));
                let finished = desk.refuses("predict run input.jsonl --device cpu", &["input.jsonl:", cause]);
                assert_eq!((finished.code, finished.lines().len()), (Some(1), pattern.len()));
                for ((answer, &is_bad), number) in finished.lines().iter().zip(pattern).zip(1..) {
                    assert_eq!(answer["probability"].is_number(), !is_bad, "{options}: {answer}");
                    let names_it = answer["line"] == number && answer["id"] == *id;
                    assert!(!is_bad || (names_it && answer["error"].as_str().unwrap().contains(cause)), "{answer}");
                }
            }
        }
    }
    let explained = desk.refuses("predict run input.jsonl --device cpu --explain", &["2 of 4 lines"]).output;
    assert!(explained.contains("line 2: error: ") && explained.matches("good: ").count() == 2, "{explained}");
}

#[test]
fn a_long_unknown_name_among_known_words_is_answered() {
    let desk = Desk::new().with_small_corpus().with_checkpoints();
    desk.run("train conditional --data small.jsonl --device cpu --encoder bert --hidden 4 --max-steps 1 --out run");
    let line = json!({"clauses": ["ψψψψψψψψψψψψψψψψψψψψ rain", "sad"], "emotion": 1, "causes": [0]}).to_string();
    assert!(desk.attempt("predict run - --device cpu", &line).json()["probability"].is_number());
}

#[test]
fn a_run_keeps_each_test_samples_label_and_probability() {
    let desk = Desk::new().with_small_corpus().with_checkpoints().with_relations();
    desk.run("sample small.jsonl --out samples.jsonl");
    desk.edit_lines("relations.jsonl", |row| {
        row["id"] = format!("r{}", row["original_id"]).into();
        if row["original_id"].as_u64().unwrap() % 2 == 1 && row["label"] == 1 {
            (row["span1"], row["span2"]) = (row["span2"].clone(), row["span1"].clone());
            row["direction"] = json!(1 - row["direction"].as_i64().unwrap());
        }
    });
    for (task, file, label) in [
        (format!("conditional {SMALL}"), "samples.jsonl", "label"),
        ("direction --encoder bert".into(), "relations.jsonl", "direction"),
        ("direction --encoder bert --target causal".into(), "relations.jsonl", "label"),
    ] {
        desk.run(&format!("train {task} --data {file} --device cpu --max-steps 3 --out run --overwrite"));
        let (metrics, kept) = (desk.read_json("run/metrics.json"), desk.read_lines("run/test_predictions.jsonl"));
        let (rows, answers) = (desk.read_lines(file), desk.run(&format!("predict run {file} --device cpu")).lines());
        for line in &kept {
            let place = rows.iter().position(|row| row["id"] == line["id"]).unwrap();
            assert!(line["label"] == rows[place][label] && line["threshold"] == answers[place]["threshold"], "{line}");
            assert_abs_diff_eq!(number(&line["probability"]), number(&answers[place]["probability"]), epsilon = 1e-5);
        }
        let right =
            kept.iter().filter(|it| (number(&it["probability"]) > number(&it["threshold"])) == (it["label"] == 1));
        assert_eq!(right.count() as f64 / number(&metrics["samples"]["test"]), number(&metrics["test"]["accuracy"]));
    }
}

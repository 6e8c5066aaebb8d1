//! Going on from a trained model.

use approx::abs_diff_eq;
use serde_json::{Value, json};

use crate::{Desk, SMALL, number};

const QUICK: &str = "--device cpu --threads 1 --overwrite";

fn desk() -> Desk {
    Desk::new().with_small_corpus().with_checkpoints().with_relations()
}

#[test]
fn the_same_task_starts_with_the_whole_model_even_where_the_data_needs_more_room() {
    for (task, options, file) in [
        ("conditional", format!("{SMALL} --context concat"), "small.jsonl"),
        ("conditional", format!("{SMALL} --context bilstm --no-aggregate"), "small.jsonl"),
        ("conditional", "--encoder albert --hidden 4 --max-length 40".into(), "small.jsonl"),
        ("conditional", "--encoder bert --hidden 4 --context attention".into(), "small.jsonl"),
        ("direction", "--encoder albert --max-length 12".into(), "relations.jsonl"),
    ] {
        let desk = desk();
        desk.run(&format!("train {task} --data {file} {options} {QUICK} --max-steps 5 --out first"));
        let wider = json!({"clauses": vec!["a new word"; 90], "emotion": 0, "causes": [1, 2, 3, 4], "split": 0});
        desk.write(
            "more.jsonl",
            desk.read_text(file) + &if task == "conditional" { wider.to_string() } else { String::new() },
        );
        let log =
            desk.run(&format!("train {task} --data more.jsonl --init first {QUICK} --max-steps 0 --out second")).errors;
        assert!(log.contains("the encoder and the head"), "{log}");
        // A word that only the first model's test data has is a word of the second.
        desk.write("known.jsonl", desk.read_text(file).replace(" of ", " of x"));
        let [first, second] =
            ["first", "second"].map(|run| desk.run(&format!("predict {run} known.jsonl --device cpu")).lines());
        for (first, second) in first.iter().zip(&second) {
            assert!(
                abs_diff_eq!(number(&first["probability"]), number(&second["probability"]), epsilon = 1e-6),
                "{options}"
            );
        }
        desk.run(&format!("train {task} --data more.jsonl --init first {QUICK} --max-steps 2 --out second"));
        desk.run(&format!("train {task} --settings second/settings.toml --out third"));
        assert!(desk.read("second/model.safetensors") == desk.read("third/model.safetensors"));
    }
}

#[test]
fn another_task_starts_with_the_encoder_alone() {
    let desk = desk();
    desk.run(&format!("train direction --data relations.jsonl --encoder albert {QUICK} --max-steps 3 --out first"));
    let name = "embeddings.word_embeddings.weight";
    let trained = desk.tensor("first/model.safetensors", &format!("albert.{name}"));
    for (options, out, prefix) in [
        ("conditional --data small.jsonl --hidden 4 --init first", "joint", "encoder"),
        ("direction --data relations.jsonl --init joint --encoder bert", "back", "albert"),
        ("direction --data relations.jsonl --init first --target causal", "causal", "albert"),
    ] {
        let log = desk.run(&format!("train {options} {QUICK} --max-steps 0 --seed 1 --out {out}")).errors;
        assert!(log.contains("the encoder alone") && log.contains("is not used") == (out == "back"), "{log}");
        assert!(desk.tensor(&format!("{out}/model.safetensors"), &format!("{prefix}.{name}")) == trained);
    }
    let [first, causal] =
        ["first", "causal"].map(|run| desk.tensor(&format!("{run}/model.safetensors"), "classifier.weight"));
    assert!(first != causal);
}

#[test]
fn markers_start_as_brackets_unless_they_were_trained() {
    const WIDTH: usize = 16;
    let desk = desk().with_encoders(&["roberta"]);
    let rows = |run: &str, prefix: &str| {
        let table =
            desk.tensor(&format!("{run}/model.safetensors"), &format!("{prefix}.embeddings.word_embeddings.weight"));
        Vec::from_iter(table.chunks(WIDTH).map(<[f32]>::to_vec))
    };
    let train = |task: &str, options: &str, steps: usize, run: &str| {
        let data = if task == "direction" { "relations.jsonl" } else { "small.jsonl" };
        desk.run(&format!("train {task} --data {data} {options} {QUICK} --max-steps {steps} --out {run}"));
    };

    // RoBERTa's markers are its last four rows.
    train("direction", "--encoder roberta", 0, "added");
    let (table, brackets) = (rows("added", "roberta"), [62, 64, 94, 96]);
    assert_eq!(table[table.len() - 4..], brackets.map(|id| table[id].clone()));
    train("conditional", "--encoder roberta", 0, "joint");
    assert_eq!(rows("joint", "encoder")[table.len() - 4..][..2], [62, 94].map(|id| table[id].clone()));

    // This BERT has markers of its own from row 1, and square brackets but no curly ones.
    let mut expected = rows("bert", "bert");
    (expected[1], expected[2]) = (expected[20].clone(), expected[21].clone());
    train("direction", "--encoder bert", 0, "own");
    assert_eq!(rows("own", "bert"), expected);

    train("direction", "--encoder bert", 3, "trained");
    train("direction", "--encoder trained", 0, "again");
    assert_ne!(rows("trained", "bert")[1], rows("trained", "bert")[20]);
    assert_eq!(rows("again", "bert"), rows("trained", "bert"));

    train("pairs", "--encoder bert", 1, "unmarked");
    train("conditional", "--init unmarked", 0, "marked");
    assert_eq!(rows("marked", "encoder")[1], rows("unmarked", "encoder")[20]);
}

#[test]
fn what_the_first_model_saw_is_no_test_of_the_second() {
    let (desk, train) = (desk(), format!("train conditional --data small.jsonl {QUICK} --max-steps 1"));
    desk.run(&format!("{train} {SMALL} --out first"));
    desk.run(&format!("{train} --init first --out same"));
    assert_eq!(desk.read_json("same/metrics.json")["samples"]["test"], 48);
    let log = desk.run(&format!("{train} --init first --fold 1 --out other")).errors;
    assert!(log.contains("48 of 48 test samples are left out"), "{log}");
    assert_eq!(desk.read_json("other/metrics.json")["test"], Value::Null);
    desk.refuses("eval other small.jsonl --device cpu", &["all 40 documents are left out"]);
}

#[test]
fn what_contradicts_the_model_is_refused() {
    let (desk, train) = (desk(), format!("train conditional --data small.jsonl {QUICK} --max-steps 1"));
    desk.run(&format!("{train} {SMALL} --out first"));
    for option in
        ["--hidden 7", "--hidden 100", "--context concat", "--no-mask", "--embedding-size 9", "--encoder bert"]
    {
        let name = option.split(' ').next().unwrap();
        desk.refuses(&format!("{train} --init first {option} --out second"), &[&format!("`{name}` contradicts")]);
    }
    let study = "experiment table2 --data small.jsonl --only WE-SA+C+P --device cpu --out study";
    desk.refuses(&format!("{study} --init first --hidden 6,100"), &["`--hidden` contradicts"]);
    desk.refuses(&format!("{train} --init first --out first"), &["would be lost"]);
    desk.refuses(&format!("{train} --init bert --out second"), &["no `format_version`"]);
    desk.refuses("train direction --data relations.jsonl --init first --device cpu --out second", &["has a BiLSTM"]);
    desk.refuses("train direction --data relations.jsonl --device cpu --out second", &["--encoder"]);
}

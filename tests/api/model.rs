//! Training, loading and predicting.

use std::ops::ControlFlow;
use std::path::Path;

use rayon::prelude::*;
use wherefore::tasks::{AnsweredLines, Source, Streaming};
use wherefore::{Document, Error, Event, Input, Mode, Model, Task};

use crate::{assert_fails, conditional_model, cpu, direction_model, documents, new_run, relations, small};

fn from_bytes(folder: &Path, without: &str) -> wherefore::Result<Model> {
    let names = ["config.json", "model.safetensors", "vocab.txt", "tokenizer.json", "tokenizer_config.json"];
    let read = |name| Some((name, std::fs::read(folder.join(name)).ok()?)).filter(|_| name != without);
    let files = Vec::from_iter(names.into_iter().filter_map(read));
    Model::from_bytes(&Vec::from_iter(files.iter().map(|(name, bytes)| (*name, &bytes[..]))), cpu(1))
}

#[test]
fn bytes_give_the_model_that_a_folder_does() {
    let (conditional, direction) = (conditional_model(), direction_model());
    let both = |folder: &Path| (Model::open(folder, cpu(1)).unwrap(), from_bytes(folder, "").unwrap());
    let (opened, loaded) = both(conditional.path());
    assert_eq!(loaded.predict(&documents()).unwrap(), opened.predict(&documents()).unwrap());
    let (opened, loaded) = both(direction.path());
    assert_eq!(loaded.task(), Task::Direction);
    assert_eq!(loaded.predict(&relations()).unwrap(), opened.predict(&relations()).unwrap());
    assert_fails(from_bytes(conditional.path(), "vocab.txt"), "<bytes>/vocab.txt");
    assert_fails(from_bytes(direction.path(), "tokenizer.json"), "there is no tokenizer.json");
    assert_fails(Model::from_bytes(&[("config.json", b"{")], cpu(1)), "<bytes>/config.json:1");
}

/// The callers are rayon's workers, which take up another call while they wait for one.
fn assert_callers_do_not_matter<I: Input<Prediction: PartialEq + std::fmt::Debug>>(folder: &Path, inputs: &[I]) {
    let calls = Vec::from_iter((0..48).map(|call| &inputs[call % 7..][..1 + call * 5 % 31]));
    let alone = Vec::from_iter(calls.iter().map(|call| Model::open(folder, cpu(1)).unwrap().predict(call).unwrap()));
    let callers = rayon::ThreadPoolBuilder::new().num_threads(6).build().unwrap();
    for threads in [1, 3] {
        let model = Model::open(folder, cpu(threads)).unwrap();
        let together: Vec<_> = callers.install(|| calls.par_iter().map(|call| model.predict(call).unwrap()).collect());
        assert_eq!(together, alone);
    }
}

#[test]
fn many_threads_get_the_answers_that_one_does() {
    assert_callers_do_not_matter(conditional_model().path(), &documents());
    assert_callers_do_not_matter(direction_model().path(), &relations());
}

#[test]
fn bad_input_is_an_error_and_the_model_goes_on() {
    let [conditional, direction] =
        [conditional_model(), direction_model()].map(|folder| Model::open(&folder, cpu(1)).unwrap());
    let (mut document, mut relation) = (documents().remove(0), relations().remove(0));
    (document.emotion, relation.idx.span1[0].end) = (usize::MAX, 999);
    assert_fails(conditional.predict(&[document.clone()]), "out of range");
    assert_fails(direction.predict(&[relation]), "no range in a context");
    assert_fails(conditional.check(&Document::new(["a"; 9], 0, 1..9).unwrap()), "8 causes");
    assert_fails(conditional.predict(&relations()), "takes documents");
    assert_fails(direction.predict(&documents()), "takes relations");
    let foreign = Document::new(["она расстроилась"], 0, [0]).unwrap();
    assert_fails(conditional.check(&foreign), "unknown to the model");
    let each = conditional.predict_each(&[document.clone(), documents().remove(1), foreign]).unwrap().predictions;
    assert!(each[0].is_err() && each[2].is_err());
    assert_eq!(each[1].as_ref().ok(), conditional.predict(&documents()[1..2]).unwrap().predictions.first());
    assert_eq!(conditional.predict::<Document>(&[]).unwrap().predictions, []);
    assert_eq!(conditional.predict(&documents()).unwrap().predictions.len(), 60);
    assert_fails(new_run().1.train_conditional(&[document], &small(), |_| ControlFlow::Continue(())), "out of range");
}

#[test]
fn a_callback_stops_a_run_that_then_resumes() {
    let (folder, mut run) = new_run();
    let stop = |event| if let Event::Stretch(_) = event { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    assert!(matches!(run.train_conditional(&documents(), &small(), stop), Err(Error::Stopped { step: 1, .. })));
    run.mode = Mode::Resume;
    assert_eq!(run.train_conditional(&documents(), &small(), |_| ControlFlow::Continue(())).unwrap().steps, 4);
    let [resumed, whole] = [folder, conditional_model()].map(|run| std::fs::read(run.path().join("model.safetensors")));
    assert!(resumed.unwrap() == whole.unwrap());
}

#[test]
fn a_table_of_options_trains_what_the_typed_settings_do() {
    let (typed, folder) = (conditional_model(), tempfile::tempdir().unwrap());
    let (data, out) = (folder.path().join("data.jsonl"), folder.path().join("run"));
    wherefore::text::write_jsonl(&documents(), &mut std::fs::File::create(&data).unwrap()).unwrap();
    let train = |name: &str, value: serde_json::Value| {
        let options = serde_json::json!({
            "data": data, "out": out, "device": "cpu", "hidden": 6, "embedding-size": 8, "batch-size": 8, name: value,
        });
        Task::Conditional.train(options.as_object().unwrap(), |_| ControlFlow::Continue(()))
    };
    assert_fails(train("max-step", 4.into()), "`max-step` is not a setting");
    assert_fails(train("max-steps", "four".into()), "`max-steps` cannot be \"four\"");
    assert_eq!(train("max-steps", 4.into()).unwrap().steps, 4);
    let weights = |folder: &Path| std::fs::read(folder.join("model.safetensors")).unwrap();
    assert!(weights(&out) == weights(typed.path()));
}

#[test]
fn a_stream_gives_the_same_lines_in_batches_of_any_size_and_stops_when_told() {
    let model = Model::open(conditional_model(), cpu(2)).unwrap();
    let mut lines = Vec::from_iter(documents().iter().map(|document| serde_json::to_string(document).unwrap()));
    lines[41] = "{}".into();
    let (text, mut how) = (lines.join("\n"), Streaming::default());
    let json = |line: Result<String, _>| line.unwrap_or_else(|bad| serde_json::to_string(&bad).unwrap());
    let expected = Vec::from_iter(model.predict_lines(&text).unwrap().predictions.into_iter().map(json));
    for (bytes, batches) in [(1, 60..=60), (2000, 4..=20), (1 << 20, 1..=1)] {
        let (mut found, mut count) = (Vec::new(), 0);
        how.batch_bytes = bytes;
        let mut take = |batch: AnsweredLines| {
            count += 1;
            found.extend(
                (0..batch.len()).map(|at| String::from_utf8_lossy(batch.json(at, &mut Vec::new())).into_owned()),
            );
            Ok(())
        };
        model.predict_stream(Source::Bytes(text.as_bytes()), how, &mut take).unwrap();
        assert!(found == expected && batches.contains(&count), "{count} batches of {bytes} bytes");
    }
    how.batch_bytes = 1;
    let stopped = model.predict_stream(Source::Bytes(text.as_bytes()), how, &mut |_| Err(Error::Data("enough".into())));
    assert_fails(stopped, "enough");
}

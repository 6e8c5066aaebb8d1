//! Reading, labelling, decoding and scoring, without a network.

use proptest::prelude::*;
use serde_json::json;

use super::decode::Thresholds;
use super::task::Saved;
use super::{CausalRelation, Passage, Prediction, Spans, TextSpan, demo, encode, metrics};
use crate::run::{Input, Task};
use crate::tasks::extraction::{Output, Reader};
use crate::text::Encoding;

fn load(name: &str, content: &str) -> crate::Result<Vec<Passage>> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), content).unwrap();
    Ok(Passage::load(&folder.path().join(name), Encoding::UTF_8)?.0)
}

fn span(text: &str, piece: &str) -> TextSpan {
    let start = text[..text.find(piece).unwrap()].chars().count();
    TextSpan::at(text, start..start + piece.chars().count()).unwrap()
}

fn labelled(text: &str, relations: &[(&str, &str)]) -> Passage {
    let relation = |(cause, effect): &(&str, &str)| CausalRelation::new(span(text, cause), span(text, effect), None);
    Passage::labelled(text, relations.iter().map(relation).collect())
}

fn model(window: usize, by_sentence: bool) -> Spans {
    Spans { reader: Reader::tiny(window), saved: Saved { by_sentence, thresholds: Thresholds::default() } }
}

/// What a network that had learned the labels perfectly would answer.
fn recited(model: &Spans, passages: &[Passage]) -> Vec<Prediction> {
    let mut data = model.encode_labelled(passages, &mut Vec::new()).unwrap();
    data.words = model.encode(passages).unwrap().data.words;
    let outputs = data.samples.iter().map(|window| Output::of_labels(&encode::shape(), window)).collect();
    model.decode(passages, &data, outputs)
}

fn unweighted(answer: &Prediction) -> Vec<CausalRelation> {
    answer.relations.iter().map(|relation| CausalRelation { probability: None, ..relation.clone() }).collect()
}

#[test]
fn every_layout_gives_the_same_texts() {
    let (text, other) = ("Café sales fell as rain came, so we shut.", "It is Monday.");
    let expected = labelled(text, &[("rain came", "Café sales fell"), ("Café sales fell", "we shut")]);
    let tagged = [
        "<ARG1>Café sales fell</ARG1> as <ARG0>rain came</ARG0>, so we shut.",
        "<ARG0>Café sales fell</ARG0> as rain came, so <ARG1>we shut</ARG1>.",
    ];
    let crest = |context, span1, span2, label, direction| json!({"context": context, "span1": span1, "span2": span2, "label": label, "direction": direction});
    let lines = |rows: &[serde_json::Value]| rows.iter().map(|row| format!("{row}\n")).collect::<String>();
    let mut files = vec![
        ("tagged.txt", format!("{}\n{}\n{other}\n", tagged[0], tagged[1])),
        (
            "crest.jsonl",
            lines(&[
                crest(text, "Café sales fell", "rain came", 1, 1),
                crest(other, "It", "Monday", 0, -1),
                crest(text, "rain came", "we shut", 0, -1),
                crest(text, "Café sales fell", "we shut", 1, 0),
            ]),
        ),
        ("predicted.jsonl", lines(&[json!(expected), json!({"text": other, "relations": []})])),
    ];
    if cfg!(feature = "convert") {
        let grouped =
            format!("text,causal_text_w_pairs\n\"{text}\",\"['{}', '{}']\"\n{other},[]\n", tagged[0], tagged[1]);
        let columns =
            format!("text;cause;effect\n{text};rain came;Café sales fell\n{text};Café sales fell;we shut\n{other};;\n");
        files.extend([("grouped.csv", grouped), ("columns.csv", columns)]);
    }
    for (name, content) in files {
        let found = load(name, &content).unwrap();
        let found = Vec::from_iter(found.iter().map(|it| (&*it.text, it.causal, it.relations.clone())));
        assert_eq!(found, [(text, Some(true), expected.relations.clone()), (other, Some(false), vec![])], "{name}");
    }
}

#[test]
fn a_bad_label_names_its_line_and_its_fault() {
    let effect = json!({"start": 0, "end": 1});
    for (row, phrase) in [
        (json!({"relations": [{"cause": {"start": 2, "end": 99}, "effect": effect}]}), "`cause` at 2:99 is no range"),
        (json!({"relations": [{"cause": {"start": 2, "end": 3, "text": "x"}, "effect": effect}]}), "holds \"b\", not"),
        (json!({"relations": [{"cause": "z", "effect": effect}]}), "does not occur in `text`"),
        (json!({"relations": [{"cause": "b"}]}), "missing field `effect`"),
        (json!({"relations": [{"cause": "b", "effect": effect}], "causal": false}), "must be true"),
        (json!({"causal": "perhaps"}), "`causal` must be"),
    ] {
        let mut row = row;
        row["text"] = "a b c".into();
        let error = load("rows.jsonl", &format!("\n{row}\n")).unwrap_err().to_string();
        assert!(error.contains("rows.jsonl:2: ") && error.contains(phrase), "{error}");
    }
    assert!(load("plain.txt", "Nothing is marked.\n").unwrap_err().to_string().contains("no labelled texts"));
}

#[test]
fn plain_lines_are_texts_whatever_they_look_like() {
    let content = "Text, voice and video\r\n\n  text\n{\"a\": 1}\n[1] says so";
    let rows = Passage::stream_bytes(content.as_bytes()).unwrap().map(|row| row.unwrap().unwrap());
    let rows = Vec::from_iter(rows.map(|row| format!("{}={}", row.id, row.text)));
    assert_eq!(rows, ["1=Text, voice and video", "3=  text", "4={\"a\": 1}", "5=[1] says so"]);
}

#[test]
fn labels_come_back_from_decoding_with_their_offsets() {
    let mut passages = demo::corpus()[..40].to_vec();
    passages.push(labelled("  Ça  va ?\tThe CAFÉ shut ,\u{a0}because 雨 fell .", &[("雨 fell", "The CAFÉ shut")]));
    passages.push(labelled("It rained. We left.", &[("It rained", "We left")]));
    for (passage, answer) in passages.iter().zip(recited(&model(64, true), &passages)) {
        assert_eq!((Some(answer.causal), unweighted(&answer)), (passage.causal, passage.relations.clone()));
    }
}

#[test]
fn a_relation_in_two_windows_is_listed_once() {
    let filler = "the dog and the boat ";
    for before in 0..8 {
        let text = format!("{}rain so quiz {}", filler.repeat(before), filler.repeat(8 - before));
        let (passages, model) = ([labelled(&text, &[("rain", "quiz")])], model(32, false));
        assert!(model.encode(&passages).unwrap().data.samples.len() > 1);
        assert_eq!(unweighted(&recited(&model, &passages)[0]), passages[0].relations);
    }
}

#[test]
fn words_and_spans_are_counted_over_matched_relations() {
    let text = "a b c d e f g h";
    let truths =
        [labelled(text, &[("a b", "c d"), ("e f", "g h")]), labelled(text, &[("a", "b")]), labelled(text, &[])];
    let answer = |causal, relations| {
        let Passage { id, text, relations, .. } = labelled(text, relations);
        Prediction { id, text, causal, probability: 0.5, threshold: 0.5, relations }
    };
    // The second counts despite its verdict, and the third's spans do not, since its text is not causal.
    let answers =
        [answer(true, &[("e f", "g")]), answer(false, &[("a", "b"), ("g", "h")]), answer(true, &[("a", "b")])];
    let scores = metrics::score(&truths, &answers);
    assert_eq!(scores.f1, 0.5);
    assert_eq!(scores.other["word_f1"], Some(2.0 * (3.0 + 2.0) / (10.0 + 7.0)));
    assert_eq!(scores.other["span_f1"], Some(2.0 * (1.0 + 2.0) / (6.0 + 6.0)));
    let trivial = json!(metrics::baselines(&[labelled("we left because it rained", &[("it rained", "we left")])]));
    assert_eq!([&trivial["connectives"]["span_f1"], &trivial["always_causal"]["span_f1"]], [1.0, 0.5]);
}

proptest! {
    #[test]
    fn the_matching_is_the_best_of_all(rows in 0..5usize, columns in 0..5usize, worth: [[u8; 5]; 5]) {
        fn best(worth: &[[u8; 5]], free: &[usize]) -> usize {
            let Some((row, rest)) = worth.split_first() else { return 0 };
            let taking = |&column: &usize| {
                usize::from(row[column]) + best(rest, &Vec::from_iter(free.iter().copied().filter(|&it| it != column)))
            };
            free.iter().map(taking).fold(best(rest, free), usize::max)
        }
        let matched = metrics::matching([rows, columns], |row, column| worth[row][column].into());
        let total: usize = matched.iter().map(|&(row, column)| usize::from(worth[row][column])).sum();
        prop_assert_eq!(total, best(&worth[..rows], &Vec::from_iter(0..columns)));
    }
}

#[test]
fn the_network_matches_pytorch_in_outputs_gradients_and_ten_steps() {
    crate::tasks::extraction::pytorch_test::assert_matches_pytorch("spans-roberta", super::encode::shape());
}

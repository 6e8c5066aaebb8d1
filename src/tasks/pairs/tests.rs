//! Cutting, reading, labelling, decoding and scoring, without a network.

use proptest::prelude::*;
use serde_json::json;

use super::decode::Thresholds;
use super::task::Saved;
use super::{Pair, Pairs, Prediction, Story, encode, metrics};
use crate::run::{Input, Task};
use crate::tasks::extraction::{Output, Reader};
use crate::text::Encoding;

fn load(content: &str) -> crate::Result<Vec<Story>> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("data"), content).unwrap();
    Ok(Story::load(&folder.path().join("data"), Encoding::UTF_8)?.0)
}

fn pair(emotion: usize, causes: &[usize], category: &str) -> Pair {
    Pair { emotion_category: Some(category.into()), ..Pair::new(emotion, causes.to_vec()) }
}

fn story(clauses: usize, pairs: Vec<Pair>) -> Story {
    Story { pairs: Some(pairs), ..Story::of_clauses(vec!["the dog"; clauses]) }
}

#[test]
fn text_is_cut_at_punctuation_but_not_inside_numbers_or_urls() {
    for (text, expected) in [
        ("I work nights, they drilled; I was livid!", "I work nights|they drilled|I was livid"),
        ("他迟到了，损失3.5万元。她说：“我很生气！”然后走了", "他迟到了|损失3.5万元|她说|我很生气|然后走了"),
        ("It cost 1,200.50 at 10:30,sadly", "It cost 1,200.50 at 10:30|sadly"),
        (
            "See https://example.com/a,b?c=1;d, or example.com. Bye",
            "See https://example.com/a,b?c=1;d|or example.com|Bye",
        ),
        (
            "Dr. Lee came at 9 a.m. today... Why?! \"I quit,\" he said",
            "Dr. Lee came at 9 a.m. today|Why|I quit|he said",
        ),
        ("one\r\ntwo", "one|two"),
        (" ?!. ", ""),
    ] {
        assert_eq!(Story::new(text).clauses.join("|"), expected);
    }
}

proptest! {
    #[test]
    fn offsets_slice_each_clause_out_of_any_text(text in "([a1é雨 ,.:!，。\"'“”(\n]|://|www\\.){0,30}") {
        let (story, characters) = (Story::new(&text), Vec::from_iter(text.chars()));
        for (clause, [start, end]) in story.clauses.iter().zip(story.offsets.unwrap()) {
            prop_assert!(!clause.trim().is_empty());
            prop_assert_eq!(&**clause, String::from_iter(&characters[start..end]));
        }
        let letters = |text: &str| text.matches(char::is_alphanumeric).count();
        prop_assert_eq!(letters(&story.clauses.concat()), letters(&text));
    }
}

#[test]
fn every_layout_gives_the_same_story() {
    let (clauses, pairs) =
        (["it rained", "I sulked", "she was glad"], vec![pair(1, &[0], "sadness"), pair(2, &[0, 1], "joy")]);
    let document = |Pair { emotion, causes, emotion_category, .. }: &Pair| json!({"clauses": clauses, "emotion": emotion, "causes": causes, "emotion_category": emotion_category});
    let published = clauses
        .iter()
        .zip(["null", "sadness", "joy"])
        .map(|(it, kind)| json!({"clause": it, "emotion_category": kind}));
    for content in [
        "7 3\n(2,1), (3,1), (3,2)\n1,null,null,it rained\n2,sadness,x,I sulked\n3,joy,x,she was glad\n".to_owned(),
        format!("{}\n{}\n", document(&pairs[0]), document(&pairs[1])),
        json!({"clauses": clauses, "pairs": pairs}).to_string(),
        json!({"text": clauses.join(", "), "pairs": pairs}).to_string(),
        json!([{"clauses": Vec::from_iter(published), "pairs": [[2, 1], [3, 1], [3, 2]]}]).to_string(),
    ] {
        let found = Vec::from_iter(load(&content).unwrap().into_iter().map(|it| (it.clauses.join("|"), it.pairs)));
        assert_eq!(found, [(clauses.join("|"), Some(pairs.clone()))], "{content}");
    }
    let error = load(&json!({"clauses": ["a"], "pairs": [{"emotion": 0, "causes": [1]}]}).to_string()).unwrap_err();
    assert!(error.to_string().contains("data:1: `causes` index 1 is out of range"), "{error}");
    let plain = Story::stream_bytes(b"Room 101\nwas cold").unwrap().map(|row| row.unwrap().unwrap().clauses.concat());
    assert_eq!(Vec::from_iter(plain), ["Room 101", "was cold"]);
}

#[test]
fn labels_come_back_from_windows_that_overlap() {
    let saved = Saved { categories: vec!["fear".into(), "joy".into()], thresholds: Thresholds::default() };
    let model = Pairs { reader: Reader::tiny(48), saved };
    let stories =
        [story(40, Vec::from_iter((1..40).step_by(3).map(|at| pair(at, &[at - 1, at], ["fear", "joy"][at % 2]))))];
    let mut data = model.encode(&stories).unwrap().data;
    assert!(data.samples.len() > 2);
    data.samples.iter_mut().for_each(|window| model.teach(window, stories[0].labelled()));
    let outputs = data.samples.iter().map(|window| Output::of_labels(&encode::shape(2), window)).collect();
    let found = model.decode(&stories, &data, outputs).remove(0).pairs.into_iter();
    assert_eq!(Vec::from_iter(found.map(|pair| Pair { probability: None, ..pair })), stories[0].labelled());

    let stories = vec![story(6, vec![pair(3, &[2], "joy")]); 50];
    let lessons = model.encode_labelled(&stories, 0, 2, &mut Vec::new()).unwrap();
    let held = Vec::from_iter(lessons.samples.iter().map(|window| window.held.clone()));
    assert_eq!(held.len(), 200);
    assert!(held.chunks(2).all(|two| two[0].contains(&2) && two[0].contains(&3) && !two[1].contains(&3)));
    assert!(held[..100] != held[100..] && held.contains(&(0..6)) && held.contains(&(2..4)) && held.contains(&(4..6)));
}

#[test]
fn a_doubtful_emotion_is_listed_only_beside_a_sure_one() {
    let thresholds = Thresholds { emotion: 0.9, further_emotion: 0.5, cause: 0.5 };
    let model = Pairs { reader: Reader::tiny(48), saved: Saved { categories: Vec::new(), thresholds } };
    let stories = [story(3, Vec::from_iter((0..3).map(|at| Pair::new(at, [at]))))];
    let mut data = model.encode(&stories).unwrap().data;
    model.teach(&mut data.samples[0], stories[0].labelled());
    let found = |logits: [f32; 3]| {
        let mut output = Output::of_labels(&encode::shape(0), &data.samples[0]);
        (1..)
            .zip(logits)
            .for_each(|(unit, logit)| output.tags[unit * encode::FIRST_CATEGORY + encode::EMOTION] = logit);
        Vec::from_iter(model.decode(&stories, &data, vec![output])[0].pairs.iter().map(|pair| pair.emotion))
    };
    assert_eq!(found([1.0, -1.0, 3.0]), [0, 2]);
    assert!(found([1.0, -1.0, 2.0]).is_empty());
}

#[test]
fn pairs_emotions_causes_and_categories_are_scored_apart() {
    let stories =
        [story(4, vec![pair(2, &[0, 1], "fear&Joy")]), story(3, vec![pair(0, &[0], "joy")]), story(2, vec![])];
    let answer = |pairs| Prediction { id: 1.into(), clauses: Vec::new(), offsets: None, pairs };
    let answers = [vec![pair(2, &[1], "joy")], vec![pair(0, &[1], "fear"), pair(2, &[0], "joy")], vec![]].map(answer);
    let scores = json!(metrics::score(&stories, &answers));
    let found =
        ["f1", "accuracy", "emotion_f1", "cause_f1", "category_accuracy"].map(|name| scores[name].as_f64().unwrap());
    assert_eq!(found, [1.0 / 3.0, 1.0 / 3.0, 0.8, 2.0 / 3.0, 0.5]);
    assert_eq!(metrics::false_alarm_rate(&answers), Some(2.0 / 3.0));
    assert_eq!(Vec::from_iter(metrics::emotion_free(&stories).iter().map(|it| it.clauses.len())), [2, 2, 2]);
    assert_eq!(metrics::baselines(&stories)["true_emotion_previous"].f1, 0.8);
}

#[test]
fn the_network_matches_pytorch_in_outputs_gradients_and_ten_steps() {
    crate::tasks::extraction::pytorch_test::assert_matches_pytorch("pairs-bert", super::encode::shape(2));
}

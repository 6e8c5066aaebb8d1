use super::support::*;
use crate::tasks::conditional::data::{Document, Kind};
use crate::tasks::conditional::metrics::{baselines, choose_thresholds, score};
use crate::tasks::conditional::{Output, Prediction, Thresholds};
use serde_json::{json, to_value};

fn labelled(index: usize, label: bool) -> Document {
    Document { label: Some(label), ..story(index) }
}

fn verdicts(probabilities: &[f64]) -> Vec<Prediction> {
    probabilities.iter().map(|&probability| decide(Output { probability, ..Output::default() })).collect()
}

fn mask(first: f64, third: f64) -> Prediction {
    decide(Output { probability: 1.0, context_probabilities: Some(vec![first, third]), ..Output::default() })
}

fn decide(verdict: Output) -> Prediction {
    Thresholds::PAPER.decide(&[story(0)], &[verdict]).remove(0)
}

#[test]
fn verdict_scores_match_a_worked_example() {
    let samples = [true, true, true, false, false].map(|label| labelled(0, label));
    // One hit, two misses (0.5 is not causal) and one false alarm; 3 of the 6 pairs are in order, counting two ties.
    let scores = score(&samples, &verdicts(&[0.9, 0.5, 0.2, 0.9, 0.2]));
    let expected = json!({
        "precision": 0.5, "recall": 1.0 / 3.0, "f1": 0.4, "macro_f1": 0.4, "accuracy": 0.4, "auc": 0.5
    });
    assert_eq!(to_value(scores).unwrap(), expected);
    let scores = score(&samples, &verdicts(&[0.9, 0.8, 0.7, 0.7, 0.1]));
    assert_eq!((scores.auc, scores.macro_f1), (Some(5.5 / 6.0), (6.0 / 7.0 + 2.0 / 3.0) / 2.0));
}

#[test]
fn one_class_has_no_auc() {
    let scores = score(&[labelled(0, false)], &verdicts(&[0.1]));
    assert_eq!((scores.auc, scores.precision, scores.accuracy), (None, 0.0, 1.0));
}

#[test]
fn mask_scores_match_a_worked_example() {
    let unlocated = Document { conditional: Some(true), ..labelled(2, true) };
    let samples = [labelled(1, true), labelled(3, true), labelled(5, true), labelled(0, true), unlocated];
    let outcomes = [mask(0.11, 0.1), mask(0.9, 0.2), mask(0.0, 0.0), mask(0.5, 0.0), mask(1.0, 1.0)];
    let scores = to_value(score(&samples, &outcomes)).unwrap();
    let expected = [4.0 / 6.0, (1.0 + 2.0 / 3.0) / 3.0, 1.0 / 3.0, 5.0 / 8.0];
    assert_eq!(["gf1", "df1", "rac", "mask_accuracy"].map(|name| scores[name].as_f64().unwrap()), expected);

    let without_labels = to_value(score(&samples[3..], &outcomes[3..])).unwrap();
    assert_eq!(without_labels.get("gf1"), Some(&json!(null)));
}

#[test]
fn the_listed_conditions_are_scored_apart_from_the_mask() {
    let needing_none = Output {
        probability_without_context: Some(0.6),
        context_probabilities: Some(vec![0.9, 0.0]),
        ..Output::default()
    };
    let outcomes = [mask(0.9, 0.0), decide(needing_none.clone()), decide(needing_none), mask(0.9, 0.9)];
    let scores = score(&[1, 3, 0, 2].map(|index| labelled(index, true)), &outcomes).mask.unwrap();
    // One is found, one is missed, and two are listed where there is none.
    assert_eq!((scores.gf1, scores.listed_f1), (Some(1.0), Some(0.4)));
}

#[test]
fn baselines_remember_only_positive_pairs() {
    let train = [labelled(1, true), labelled(2, false)];
    let test = [labelled(1, true), labelled(2, true), labelled(4, false)];
    let found = baselines(Some(&[&train]), &test);
    assert_eq!(found.always_causal.f1, 0.8);
    assert_eq!(found.seen_pair.map(|scores| (scores.precision, scores.recall)), Some((1.0, 0.5)));
    assert_eq!(found.every_clause_a_condition.mask.unwrap().gf1, Some(2.0 / 3.0));
    assert_eq!(to_value(baselines(None, &test)).unwrap().get("seen_pair"), None);
}

#[test]
fn thresholds_part_the_classes_unless_there_are_too_few_to_tell() {
    let samples = Vec::from_iter((0..40).map(|index| labelled(1, index % 2 == 0)));
    let answer = |sample: &Document| Prediction {
        probability: if sample.label == Some(true) { 0.805 } else { 0.595 },
        ..mask(0.405, 0.195)
    };
    let predictions = Vec::from_iter(samples.iter().map(answer));
    assert_eq!(choose_thresholds(&samples, &predictions, false), Thresholds { causal: 0.7, condition: 0.3 });
    assert_eq!(choose_thresholds(&samples[..19], &predictions[..19], false), Thresholds::PAPER);
}

/// The verdict's thresholds by class and by kind, given so many samples of each kind, label and probability.
fn by_class_and_by_kind(counts: &[(Kind, bool, f32, usize)]) -> [f64; 2] {
    let rows = counts.iter().flat_map(|&(kind, causal, probability, count)| {
        let sample = Document { sampled: Some((kind, 0)), ..labelled(1, causal) };
        vec![(sample, Prediction { probability, ..mask(0.0, 0.0) }); count]
    });
    let (samples, predictions): (Vec<_>, Vec<_>) = rows.unzip();
    [false, true].map(|by_kind| choose_thresholds(&samples, &predictions, by_kind).causal)
}

#[test]
fn a_threshold_by_kind_does_not_give_up_the_few_real_documents() {
    // Twenty real documents are outranked by forty of two hundred wrong emotions.
    let counts = [
        (Kind::Original, true, 0.305, 20),
        (Kind::ContextReplaced, true, 0.905, 200),
        (Kind::EmotionReplaced, false, 0.605, 40),
        (Kind::EmotionReplaced, false, 0.105, 160),
    ];
    assert_eq!(by_class_and_by_kind(&counts), [0.76, 0.21]);
}

#[test]
fn a_threshold_by_kind_gives_up_one_real_document_in_twenty_and_no_more() {
    let by_kind = |doubted: usize| {
        by_class_and_by_kind(&[
            (Kind::Original, true, 0.305, doubted),
            (Kind::Original, true, 0.905, 100 - doubted),
            (Kind::EmotionReplaced, false, 0.605, 50),
            (Kind::EmotionReplaced, false, 0.105, 50),
        ])[1]
    };
    assert_eq!([5, 6].map(by_kind), [0.76, 0.21]);
}

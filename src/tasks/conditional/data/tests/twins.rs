use std::collections::BTreeMap;

use super::support::{stories, story};
use crate::tasks::conditional::data::twins::twins;
use crate::tasks::conditional::data::{Document, Kind};

/// The context clauses that are another document's, and those that are gone.
fn cuts(sample: &Document) -> (usize, usize) {
    let own = format!("d{} ", sample.id);
    (sample.context().filter(|&clause| !sample.clauses[clause].starts_with(&own)).count(), 4 - sample.clauses.len())
}

#[test]
fn every_way_of_cutting_the_context_is_as_often_causal_as_not() {
    let samples = twins(&stories(200), 1, 0, 0);
    let mut counts = BTreeMap::<_, [usize; 2]>::new();
    samples.iter().for_each(|sample| counts.entry(cuts(sample)).or_default()[usize::from(sample.label.unwrap())] += 1);
    assert_eq!(Vec::from_iter(counts.keys().copied()), [(0, 0), (0, 1), (0, 2), (1, 0), (2, 0)]);
    assert!(counts.values().all(|[negative, positive]| negative == positive), "{counts:?}");
    assert_eq!(samples.len(), 100 * 2 + 100 * 8);
}

#[test]
fn a_twin_is_causal_exactly_if_it_keeps_its_emotion_and_any_condition() {
    for sample in twins(&stories(60), 2, 1, 0) {
        sample.validate().unwrap();
        let own = |role: &str| format!("d{} {role}", sample.id);
        let place = |role: &str| sample.clauses.iter().position(|clause| **clause == own(role));
        assert_eq!(place("cause"), Some(sample.causes[0]));
        let is_whole =
            place("emotion") == Some(sample.emotion) && (!sample.is_conditional() || place("condition").is_some());
        assert_eq!(sample.label, Some(is_whole), "{sample:?}");
        let expected = Vec::from_iter(place("condition").filter(|_| is_whole && sample.is_conditional()));
        assert_eq!(sample.condition_clauses(), expected);
    }
}

#[test]
fn rounds_differ_and_finished_samples_pass_through() {
    let mut documents = stories(30);
    documents.push(Document { label: Some(false), ..story(30) });
    documents.push(Document { conditional: Some(true), ..story(32) });
    let [first, again, second] = [0, 0, 1].map(|round| twins(&documents, 1, 0, round));
    assert!(first == again && first != second && first.len() == second.len());
    assert_eq!(first.iter().filter(|&sample| *sample == documents[30]).count(), 1);
    let unlocated = Vec::from_iter(first[first.len() - 3..].iter().map(|sample| sample.sampled.unwrap().0));
    assert_eq!(unlocated, [Kind::Original, Kind::EmotionReplaced, Kind::ConditionsReplaced]);
}

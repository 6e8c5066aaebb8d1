//! Scores for each kind of sample, so that spotting a spliced clause is not mistaken for understanding.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{is_positive, score};
use crate::run::scores::ratio;
use crate::tasks::conditional::Prediction;
use crate::tasks::conditional::data::{Document, Kind};

pub const KIND_ACCURACY: &str = "kind_accuracy";

const SUBSETS: [(&str, &[Kind]); 6] = [
    ("original", &[Kind::Original]),
    ("context_replaced", &[Kind::ContextReplaced]),
    ("other_context_replaced", &[Kind::OtherContextReplaced]),
    ("conditions_replaced", &[Kind::ConditionsReplaced]),
    ("emotion_replaced", &[Kind::EmotionReplaced]),
    // Both classes here have spliced clauses, and differ in whether the conditions are among those that remain.
    ("conditions_kept_or_replaced", &[Kind::OtherContextReplaced, Kind::ConditionsReplaced]),
];

/// The number of `samples` and the scores of each kind that occurs. Finished samples are of no kind.
pub fn score_kinds(samples: &[Document], predictions: &[Prediction]) -> Map<String, Value> {
    let subset = |(name, kinds): (&str, &[Kind])| {
        let (samples, predictions): (Vec<_>, Vec<_>) = std::iter::zip(samples, predictions)
            .filter(|(sample, _)| sample.sampled.is_some_and(|(kind, _)| kinds.contains(&kind)))
            .map(|(sample, prediction)| (sample.clone(), prediction.clone()))
            .unzip();
        let mut scores = json!(score(&samples, &predictions));
        scores["samples"] = samples.len().into();
        (!samples.is_empty()).then(|| (name.into(), scores))
    };
    SUBSETS.into_iter().filter_map(subset).collect()
}

/// The mean of each kind's accuracy, in which the few real documents count as much as the many wrong emotions. It is `None`
/// if any sample came finished, and so is of no kind.
pub fn kind_accuracy(samples: &[Document], verdicts: impl Iterator<Item = bool>) -> Option<f64> {
    let mut counts = BTreeMap::<u8, [usize; 2]>::new();
    for (sample, verdict) in samples.iter().zip(verdicts) {
        let [right, all] = counts.entry(sample.sampled?.0 as u8).or_default();
        (*right, *all) = (*right + usize::from(verdict == is_positive(sample)), *all + 1);
    }
    let sum: f64 = counts.values().map(|&[right, all]| ratio(right, all)).sum();
    (!counts.is_empty()).then(|| sum / counts.len() as f64)
}

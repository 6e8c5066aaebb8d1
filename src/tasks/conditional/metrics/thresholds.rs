//! Chooses where to cut a model's probabilities, on data that it was not trained on.

use super::{is_positive, kind_accuracy};
use crate::run::scores::Confusion;
use crate::tasks::conditional::data::Document;
use crate::tasks::conditional::{Prediction, Thresholds};

/// Fewer answers of either class than this would choose by luck, so the paper's threshold stays.
const FEWEST: usize = 20;

/// The verdict's threshold has the best macro F1, since plain F1 would reward always saying "causal", or `by_kind` the best
/// [`kind_accuracy`]. The mask's has the best gF1.
pub fn choose_thresholds(samples: &[Document], predictions: &[Prediction], by_kind: bool) -> Thresholds {
    let answers = || samples.iter().zip(predictions);
    let verdicts = answers().map(|(sample, prediction)| (is_positive(sample), Some(prediction.probability)));
    let clauses =
        answers().filter(|(sample, _)| !sample.condition_clauses().is_empty()).flat_map(|(sample, prediction)| {
            let probability = |clause: usize| prediction.clause_probabilities.as_ref()?[clause];
            sample.context().map(move |clause| (sample.condition_clauses().contains(&clause), probability(clause)))
        });
    let of_verdicts = |answers: &[(bool, bool)]| {
        let evenly = kind_accuracy(samples, answers.iter().map(|answer| answer.1)).filter(|_| by_kind);
        evenly.unwrap_or_else(|| Confusion::from_iter(answers.iter().copied()).scores(None).macro_f1)
    };
    let of_clauses = |answers: &[(bool, bool)]| Confusion::from_iter(answers.iter().copied()).f1();
    Thresholds {
        causal: best(verdicts.collect(), of_verdicts).unwrap_or(Thresholds::PAPER.causal),
        condition: best(clauses.collect(), of_clauses).unwrap_or(Thresholds::PAPER.condition),
    }
}

/// The best hundredth for these truths and probabilities; among equals, the middle one. `merit` gets each truth and verdict.
fn best(answers: Vec<(bool, Option<f32>)>, merit: impl Fn(&[(bool, bool)]) -> f64) -> Option<f64> {
    let count = |class| answers.iter().filter(|answer| answer.0 == class && answer.1.is_some()).count();
    if count(true).min(count(false)) < FEWEST {
        return None;
    }
    let merit_at = |threshold: f64| {
        let called = |probability: Option<f32>| probability.is_some_and(|found| Thresholds::is_above(found, threshold));
        (threshold, merit(&Vec::from_iter(answers.iter().map(|&(truth, probability)| (truth, called(probability))))))
    };
    let mut tried = Vec::from_iter((1..100).map(|percent| merit_at(f64::from(percent) / 100.0)));
    let highest = tried.iter().map(|trial| trial.1).fold(0.0, f64::max);
    tried.retain(|trial| trial.1 == highest);
    Some(tried[tried.len() / 2].0)
}

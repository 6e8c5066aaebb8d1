//! Chooses where to cut a model's probabilities, on data that it was not trained on.

use super::{is_positive, kind_accuracy};
use crate::run::scores::{Confusion, ratio};
use crate::tasks::conditional::data::{Document, Kind};
use crate::tasks::conditional::{Prediction, Thresholds};

/// Fewer answers of either class than this would choose by luck, so the paper's threshold stays.
const FEWEST: usize = 20;
/// The share of the real causal documents that a threshold by kind accepts. [`kind_accuracy`] is level over a wide range of
/// thresholds, and its peak there may turn many of them away.
const REAL_RECALL: f64 = 0.95;

/// The verdict's threshold has the best macro F1, since plain F1 would reward always saying "causal", or `by_kind` the best
/// [`kind_accuracy`] of those that reach [`REAL_RECALL`]. The mask's has the best gF1.
pub fn choose_thresholds(samples: &[Document], predictions: &[Prediction], by_kind: bool) -> Thresholds {
    let answers = || samples.iter().zip(predictions);
    let verdicts = answers().map(|(sample, prediction)| (is_positive(sample), Some(prediction.probability)));
    let clauses =
        answers().filter(|(sample, _)| !sample.condition_clauses().is_empty()).flat_map(|(sample, prediction)| {
            let probability = |clause: usize| prediction.clause_probabilities.as_ref()?[clause];
            sample.context().map(move |clause| (sample.condition_clauses().contains(&clause), probability(clause)))
        });
    let is_real = |sample: &Document| is_positive(sample) && matches!(sample.sampled, Some((Kind::Original, _)));
    let real = Vec::from_iter((0..samples.len()).filter(|&index| is_real(&samples[index])));
    let of_verdicts = |answers: &[(bool, bool)]| {
        let recall = ratio(real.iter().filter(|&&index| answers[index].1).count(), real.len());
        match kind_accuracy(samples, answers.iter().map(|answer| answer.1)).filter(|_| by_kind) {
            Some(evenly) => (recall.min(REAL_RECALL), evenly),
            None => (0.0, Confusion::from_iter(answers.iter().copied()).scores(None).macro_f1),
        }
    };
    let of_clauses = |answers: &[(bool, bool)]| Confusion::from_iter(answers.iter().copied()).f1();
    Thresholds {
        causal: best(verdicts.collect(), of_verdicts).unwrap_or(Thresholds::PAPER.causal),
        condition: best(clauses.collect(), of_clauses).unwrap_or(Thresholds::PAPER.condition),
    }
}

/// The best hundredth for these truths and probabilities; among equals, the middle one. `merit` gets each truth and verdict.
fn best<M: Copy + PartialOrd>(answers: Vec<(bool, Option<f32>)>, merit: impl Fn(&[(bool, bool)]) -> M) -> Option<f64> {
    let count = |class| answers.iter().filter(|answer| answer.0 == class && answer.1.is_some()).count();
    if count(true).min(count(false)) < FEWEST {
        return None;
    }
    let merit_at = |threshold: f64| {
        let called = |probability: Option<f32>| probability.is_some_and(|found| Thresholds::is_above(found, threshold));
        (threshold, merit(&Vec::from_iter(answers.iter().map(|&(truth, probability)| (truth, called(probability))))))
    };
    let mut tried = Vec::from_iter((1..100).map(|percent| merit_at(f64::from(percent) / 100.0)));
    let highest = tried.iter().map(|trial| trial.1).reduce(|one, other| if other > one { other } else { one })?;
    tried.retain(|trial| trial.1 == highest);
    Some(tried[tried.len() / 2].0)
}

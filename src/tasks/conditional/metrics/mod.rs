//! Scores for the causal verdict and for the condition clauses, and what trivial answers score.

mod kinds;
mod thresholds;

use std::sync::Arc;

use rustc_hash::FxHashSet;
use serde::Serialize;

use super::data::Document;
use super::{Config, Output, Prediction, Thresholds};
use crate::run::scores::{Confusion, auc, ratio};
use crate::run::{MaskScores, Scores};

pub use self::kinds::{KIND_ACCURACY, kind_accuracy, score_kinds};
pub use self::thresholds::choose_thresholds;

impl Scores {
    /// A model whose mask was never taught has the mask's scores all the same, and each is `None`.
    pub(super) fn of_model(self, config: &Config) -> Self {
        Self { mask: self.mask.or(config.mask.then(MaskScores::default)), ..self }
    }
}

/// What answers that need no model score.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Baselines {
    pub always_causal: Scores,
    /// "Causal if this pair was positive in training".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen_pair: Option<Scores>,
    /// Always causal, with every context clause a condition.
    pub every_clause_a_condition: Scores,
}

/// Scores `predictions[i]` against `samples[i]`, which must have a label.
pub fn score(samples: &[Document], predictions: &[Prediction]) -> Scores {
    debug_assert_eq!(samples.len(), predictions.len());
    let answers = || samples.iter().map(is_positive).zip(predictions);
    let counts: Confusion = answers().map(|(truth, prediction)| (truth, prediction.causal)).collect();
    let auc = auc(answers().map(|(truth, prediction)| (prediction.probability.into(), truth)).collect());
    Scores { mask: score_mask(samples, predictions), ..counts.scores(auc) }
}

/// Scores the trivial answers on `test`. `train` has the parts that a model could remember.
pub fn baselines(train: Option<&[&[Document]]>, test: &[Document]) -> Baselines {
    let run = |answer: &dyn Fn(&Document) -> Output| {
        score(test, &Thresholds::PAPER.decide(test, &test.iter().map(answer).collect::<Vec<_>>()))
    };
    let verdict = |causal: bool| Output { probability: f64::from(causal), ..Output::default() };
    Baselines {
        always_causal: run(&|_| verdict(true)),
        seen_pair: train.map(|train| {
            let seen: FxHashSet<_> =
                train.iter().copied().flatten().filter(|sample| is_positive(sample)).map(pair).collect();
            run(&|sample| verdict(seen.contains(&pair(sample))))
        }),
        every_clause_a_condition: run(&|sample| Output {
            context_probabilities: Some(vec![1.0; sample.context().count()]),
            ..verdict(true)
        }),
    }
}

fn is_positive(sample: &Document) -> bool {
    sample.label == Some(true)
}

/// The texts of the causes and the emotion.
fn pair(sample: &Document) -> Vec<&Arc<str>> {
    sample.causes.iter().chain([&sample.emotion]).filter_map(|&clause| sample.clauses.get(clause)).collect()
}

fn score_mask(samples: &[Document], predictions: &[Prediction]) -> Option<MaskScores> {
    predictions.iter().find(|prediction| prediction.clause_probabilities.is_some())?;
    let (mut all, mut pooled, mut each) = (Confusion::default(), Confusion::default(), Vec::<Confusion>::new());
    let mut listed = Confusion::default();
    for (sample, prediction) in samples.iter().zip(predictions) {
        let truth = sample.condition_clauses();
        // Such a sample has a condition somewhere, but no label says where.
        if truth.is_empty() && sample.is_conditional() && is_positive(sample) {
            continue;
        }
        let is_above = |clause: usize| {
            let probability = prediction.clause_probabilities.as_ref().and_then(|all| all[clause]);
            probability
                .zip(prediction.condition_threshold)
                .is_some_and(|(found, threshold)| Thresholds::is_above(found, threshold))
        };
        let answers = || sample.context().map(|clause| (truth.contains(&clause), is_above(clause)));
        if is_positive(sample) {
            let called = prediction.conditions.as_deref().unwrap_or_default();
            listed.extend(sample.context().map(|clause| (truth.contains(&clause), called.contains(&clause))));
        }
        all.extend(answers());
        if !truth.is_empty() {
            pooled.extend(answers());
            each.push(answers().collect());
        }
    }
    if each.is_empty() {
        return Some(MaskScores::default());
    }
    Some(MaskScores {
        gf1: Some(pooled.f1()),
        df1: Some(each.iter().map(Confusion::f1).sum::<f64>() / each.len() as f64),
        rac: Some(ratio(each.iter().filter(|counts| counts.errors() == 0).count(), each.len())),
        mask_accuracy: Some(all.accuracy()),
        listed_f1: Some(listed.f1()),
    })
}

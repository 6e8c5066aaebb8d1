//! The answers that follow from the model's probabilities.

use serde::Serialize;

use crate::data::{Document, Id};
use crate::models::Verdict;

/// A context clause whose probability is above this is called a condition.
const CONDITION_THRESHOLD: f64 = 0.1;

/// The answer for one document. What the variant does not compute is `None`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Prediction {
    pub id: Id,
    pub causal: bool,
    pub probability: f32,
    pub probability_without_context: Option<f32>,
    /// One for each clause, with `None` for the pair's.
    pub clause_probabilities: Option<Vec<Option<f32>>>,
    /// The indexes of the clauses that are called conditions.
    pub conditions: Option<Vec<usize>>,
}

impl Prediction {
    pub fn new(document: &Document, verdict: &Verdict) -> Self {
        let context = verdict.context_probabilities.as_ref().map(|probabilities| {
            let (mut clauses, mut conditions) = (vec![None; document.clauses.len()], Vec::new());
            for (index, &probability) in document.context().zip(probabilities) {
                clauses[index] = Some(probability as f32);
                conditions.extend((probability > CONDITION_THRESHOLD).then_some(index));
            }
            (clauses, conditions)
        });
        let (clause_probabilities, conditions) = context.unzip();
        Self {
            id: document.id.clone(),
            causal: verdict.probability > 0.5,
            probability: verdict.probability as f32,
            probability_without_context: verdict.probability_without_context.map(|probability| probability as f32),
            clause_probabilities,
            conditions,
        }
    }

    pub fn for_all(documents: &[Document], verdicts: &[Verdict]) -> Vec<Self> {
        documents.iter().zip(verdicts).map(|(document, verdict)| Self::new(document, verdict)).collect()
    }
}

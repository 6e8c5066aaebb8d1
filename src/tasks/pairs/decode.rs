//! The pairs that follow from the network's scores.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::encode::{EMOTION, FIRST_CATEGORY};
use super::{Pair, Story};
use crate::tasks::extraction::{Output, Window, Windows};
use crate::text::Id;

/// An emotion whose likeliest cause is less likely than this has none in the text, and so makes no pair.
const LEAST_CAUSE: f32 = 0.1;

/// The probabilities above which a clause is listed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Thresholds {
    /// For a window to have an emotion at all, which most text does not.
    pub emotion: f64,
    /// For more emotions in a window that has one, if this is lower.
    pub further_emotion: f64,
    /// For causes beside an emotion's likeliest.
    pub cause: f64,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self { emotion: 0.5, further_emotion: 1.0, cause: 0.5 }
    }
}

/// The answer for one story.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Prediction {
    /// The story's id.
    pub id: Id,
    /// Its clauses, which the pairs' indexes count.
    pub clauses: Vec<Arc<str>>,
    /// If the clauses were cut from a text, where each starts and ends in that, in code points with the end excluded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offsets: Option<Vec<[usize; 2]>>,
    /// Its emotions with their causes, in the order of the text.
    pub pairs: Vec<Pair>,
}

impl Thresholds {
    /// The answer for each story.
    pub fn decide(
        self,
        categories: &[String],
        stories: &[Story],
        data: &Windows,
        outputs: &[Output],
    ) -> Vec<Prediction> {
        let answer = |(story, own): (&Story, &std::ops::Range<usize>)| {
            let mut pairs = Vec::new();
            for (window, output) in data.samples[own.clone()].iter().zip(&outputs[own.clone()]) {
                let above = |emotion| {
                    let pair = move |slot| Self { emotion, ..self }.pair(categories, story, window, output, slot);
                    (0..output.anchors.len()).filter_map(pair)
                };
                if above(self.emotion).next().is_some() {
                    pairs.extend(above(self.emotion.min(self.further_emotion)));
                }
            }
            pairs.sort_by_key(|pair| pair.emotion);
            Prediction { id: story.id.clone(), clauses: story.clauses.clone(), offsets: story.offsets.clone(), pairs }
        };
        stories.iter().zip(&data.texts).map(answer).collect()
    }

    fn pair(self, categories: &[String], story: &Story, window: &Window, output: &Output, slot: usize) -> Option<Pair> {
        let has_text = |&unit: &usize| unit > 0 && !story.clauses[window.global(unit)].trim().is_empty();
        let anchor = Some(output.anchors[slot]).filter(has_text)?;
        let (emotion, probability) = (window.global(anchor), output.tag(anchor, EMOTION));
        if probability <= self.emotion as f32 || !window.owned.contains(&emotion) {
            return None;
        }
        let (as_cause, units) = (output.targets(slot, 0), (0..output.units).filter(has_text));
        let likeliest = units.clone().max_by(|&one, &other| as_cause[one].total_cmp(&as_cause[other]))?;
        let causes = units.filter(|&unit| unit == likeliest || as_cause[unit] > self.cause as f32);
        let kinds = (FIRST_CATEGORY..).map(|tag| output.tag(anchor, tag));
        let category = categories.iter().zip(kinds).max_by(|one, other| one.1.total_cmp(&other.1));
        (as_cause[likeliest] >= LEAST_CAUSE).then(|| Pair {
            emotion_category: category.map(|(name, _)| name.clone()),
            probability: Some(probability * as_cause[likeliest]),
            ..Pair::new(emotion, causes.map(|unit| window.global(unit)))
        })
    }
}

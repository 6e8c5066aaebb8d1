//! A text as clauses, and its emotions with their causes.

use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;

use super::Conditions;
use super::clauses::cut;
use crate::text::{Id, Origin, Part, limits};
use crate::{Error, Result};

/// An emotion clause with the clauses that cause it. Indexes count from 0.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Pair {
    /// The index of the emotion clause.
    pub emotion: usize,
    /// The indexes of the cause clauses: sorted, distinct and not empty. The emotion clause may be one of them.
    pub causes: Vec<usize>,
    /// The kind of emotion, such as `sadness`. A model that was taught none gives none.
    pub emotion_category: Option<String>,
    /// The probability that a model gives the emotion together with its likeliest cause. A label has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probability: Option<f32>,
    /// What a conditional model says of it, once [`add_conditions`](super::add_conditions) has asked.
    #[serde(flatten)]
    pub conditions: Option<Conditions>,
}

impl Pair {
    /// A label without a category. Causes may come in any order.
    pub fn new(emotion: usize, causes: impl IntoIterator<Item = usize>) -> Self {
        let mut causes = Vec::from_iter(causes);
        causes.sort_unstable();
        causes.dedup();
        Self { emotion, causes, emotion_category: None, probability: None, conditions: None }
    }

    /// The clauses from its first to its last.
    pub(super) fn extent(&self) -> Range<usize> {
        let clauses = self.causes.iter().copied().chain([self.emotion]);
        clauses.clone().min().unwrap_or(0)..clauses.max().unwrap_or(0) + 1
    }

    /// Its categories, in a form fit for comparing. `a&b` is two.
    pub(super) fn categories(&self) -> impl Iterator<Item = String> {
        let names = self.emotion_category.iter().flat_map(|names| names.split('&'));
        names.map(|name| name.trim().to_lowercase()).filter(|name| !name.is_empty())
    }
}

/// A text as clauses. To be trained or scored on, it has `pairs`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Story {
    /// Its id, which its prediction repeats.
    pub id: Id,
    /// Its clauses, in order.
    pub clauses: Vec<Arc<str>>,
    /// Its emotions with their causes. Empty says that it has none; `None`, that nobody looked.
    pub pairs: Option<Vec<Pair>>,
    /// Stories that share a group stay in one split.
    pub group: Option<String>,
    /// The data split that it is assigned to.
    pub split: Option<Part>,
    /// Where it was read from, for error messages.
    #[serde(skip)]
    pub origin: Option<Origin>,
    /// If it was cut from a text, where each clause starts and ends in that, in code points.
    #[serde(skip)]
    pub(super) offsets: Option<Vec<[usize; 2]>>,
    /// If it was cut from a text, the `?` or `!` after each clause that has one.
    #[serde(skip)]
    pub(super) marks: Vec<Option<char>>,
}

impl Story {
    /// An unlabelled story with the id 1, cut into clauses at the text's punctuation.
    pub fn new(text: &str) -> Self {
        let (clauses, mut counted) = (cut(text), (0, 0));
        let mut offset = |byte: usize| {
            counted = (byte, counted.1 + text[counted.0..byte].chars().count());
            counted.1
        };
        let mark =
            |clause: &Range<usize>| text[clause.end..].trim_start().chars().next().filter(|it| "?!".contains(*it));
        Self {
            offsets: Some(clauses.iter().map(|clause| [offset(clause.start), offset(clause.end)]).collect()),
            marks: clauses.iter().map(mark).collect(),
            ..Self::of_clauses(clauses.iter().map(|clause| &text[clause.clone()]))
        }
    }

    /// An unlabelled story with the id 1, which is cut already.
    pub fn of_clauses(clauses: impl IntoIterator<Item = impl Into<Arc<str>>>) -> Self {
        let (id, clauses) = (Id::from(1), clauses.into_iter().map(Into::into).collect());
        Self { id, clauses, pairs: None, group: None, split: None, origin: None, offsets: None, marks: Vec::new() }
    }

    pub(super) fn labelled(&self) -> &[Pair] {
        self.pairs.as_deref().unwrap_or_default()
    }

    /// Its longest run of clauses without an emotion, which may be empty.
    pub(super) fn emotion_free(&self) -> Range<usize> {
        self.emotion_free_runs().into_iter().max_by_key(Range::len).unwrap_or_default()
    }

    /// The runs of clauses before, between and after its emotions.
    pub(super) fn emotion_free_runs(&self) -> Vec<Range<usize>> {
        let mut borders = Vec::from_iter(self.labelled().iter().map(|pair| pair.emotion).chain([self.clauses.len()]));
        borders.sort_unstable();
        borders.into_iter().scan(0, |start, end| Some(std::mem::replace(start, end + 1).min(end)..end)).collect()
    }

    pub(super) fn check(&self) -> Result<(), String> {
        limits::CLAUSES.check(self.clauses.len())?;
        limits::DOCUMENT.check(self.clauses.iter().map(|clause| clause.len()).sum())?;
        limits::PAIRS.check(self.labelled().len())?;
        for (index, Pair { emotion, causes, .. }) in self.labelled().iter().enumerate() {
            if causes.is_empty() || !causes.is_sorted_by(|earlier, later| earlier < later) {
                return Err(format!("the `causes` of clause {emotion} must be one or more, sorted, without repeats"));
            }
            if self.labelled()[..index].iter().any(|earlier| earlier.emotion == *emotion) {
                return Err(format!("clause {emotion} is the `emotion` of two pairs; list all its `causes` in one"));
            }
            for (field, at) in [("emotion", emotion)].into_iter().chain(causes.iter().map(|cause| ("causes", cause))) {
                let problem = match self.clauses.get(*at) {
                    None => format!("is out of range: there are {} clauses", self.clauses.len()),
                    Some(clause) if clause.trim().is_empty() => "names an empty clause".into(),
                    Some(_) => continue,
                };
                return Err(format!("`{field}` index {at} {problem} (indexes count from 0)"));
            }
        }
        Ok(())
    }

    /// An error that names this story's file and line, or else its id.
    pub fn error(&self, cause: impl Into<String>) -> Error {
        match &self.origin {
            Some(origin) => origin.error(cause),
            None => Error::Data(format!("story {}: {}", self.id, cause.into())),
        }
    }
}

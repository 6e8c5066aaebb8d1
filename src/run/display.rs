//! Predictions as people see them: the examples on a run's page, and the lines of `predict --explain`.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// A page shows this many examples for each of the four pairs of label and answer.
const EXAMPLES: usize = 2;

/// What a run's page shows besides its scores.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Examples {
    /// The run's name in the papers' tables, if they could have a row like it.
    pub design: Option<String>,
    /// A few test samples.
    #[serde(skip)]
    pub examples: Vec<Example>,
}

/// A test sample and its prediction.
#[derive(Clone, Debug)]
pub struct Example {
    /// The sample's id.
    pub id: String,
    /// Its label, in words.
    pub truth: String,
    /// The model's answer, in words.
    pub answer: String,
    /// The probability in the prediction's JSON, whichever the answer is.
    pub probability: f64,
    /// What that is the probability of.
    pub claim: String,
    /// The probability above which the model accepts the claim.
    pub threshold: f64,
    /// The sample's text.
    pub text: Text,
}

/// A sample's text, in pieces.
#[derive(Clone, Debug)]
pub enum Text {
    /// Each piece is shown on a line of its own.
    Clauses(Vec<Piece>),
    /// Running text, cut where its spans start and end.
    Context(Vec<Piece>),
}

/// A clause, or a run of characters that have the same roles.
#[derive(Clone, Debug, Default)]
pub struct Piece {
    /// Its text.
    pub text: String,
    /// What the data says that it is, such as `cause`.
    pub roles: Vec<&'static str>,
    /// The probability that the model gives it, by which it is shaded.
    pub probability: Option<f32>,
    /// Whether the model picks it.
    pub called: bool,
}

impl Piece {
    /// Those of the roles that are paired with `true`.
    pub(crate) fn roles(roles: impl IntoIterator<Item = (&'static str, bool)>) -> Vec<&'static str> {
        roles.into_iter().filter(|role| role.1).map(|role| role.0).collect()
    }
}

impl Examples {
    /// A few indexes for each pair of label and answer, evenly spaced among those of the lowest `rank`. The model's
    /// confidence plays no part, so they are not its best.
    pub(crate) fn choose<Rank: Ord>(outcomes: Vec<(bool, bool)>, rank: impl Fn(usize) -> Rank) -> Vec<usize> {
        let with_outcome = |outcome| {
            let mut indexes: Vec<usize> = (0..outcomes.len()).filter(|&index| outcomes[index] == outcome).collect();
            let lowest = indexes.iter().map(|&index| rank(index)).min();
            indexes.retain(|&index| Some(rank(index)) == lowest);
            let spacing = indexes.len().div_ceil(EXAMPLES).max(1);
            indexes.into_iter().skip(spacing / 2).step_by(spacing)
        };
        [(true, true), (false, false), (true, false), (false, true)].into_iter().flat_map(with_outcome).collect()
    }
}

/// How a piece of an explanation is set off. Its words say all that this does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emphasis {
    /// Ordinary text.
    Plain,
    /// The verdict.
    Heading,
    /// A cause.
    Cause,
    /// An effect or an emotion.
    Effect,
    /// A condition, or text that is in two spans.
    Condition,
}

/// A prediction in words: pieces of text, with `None` for the end of a line.
#[derive(Clone, Debug, Default)]
pub struct Explanation(pub Vec<Option<(Emphasis, String)>>);

impl Explanation {
    pub(crate) fn put(&mut self, emphasis: Emphasis, text: impl Display) {
        self.0.push(Some((emphasis, text.to_string())));
    }

    /// Adds text, and ends the line.
    pub(crate) fn line(&mut self, emphasis: Emphasis, text: impl Display) {
        self.put(emphasis, text);
        self.0.push(None);
    }

    /// Adds the probability of the JSON, whichever the verdict is, and ends the line.
    pub(crate) fn figures(&mut self, probability: f64, claim: impl Display, threshold: f64) {
        self.line(Emphasis::Plain, format_args!(" (probability {probability:.3} that {claim}; threshold {threshold})"));
    }
}

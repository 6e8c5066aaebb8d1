//! The relations that follow from the network's scores.

use std::ops::Range;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::encode::{ANCHOR, CAUSAL, EARLIER_END, EARLIER_START, LATER_END, LATER_IS_CAUSE, SIGNAL_END, SIGNAL_START};
use super::{CausalRelation, Passage, TextSpan};
use crate::tasks::extraction::{Output, Window, Windows};
use crate::text::Id;

/// An anchor that is less likely is not followed, unless it is its window's best.
const LEAST_ANCHOR: f32 = 0.02;

/// The probabilities above which a sentence is called causal, and a relation is listed beside its likeliest one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Thresholds {
    pub causal: f64,
    pub relation: f64,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self { causal: 0.5, relation: 0.5 }
    }
}

/// The answer for one text.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Prediction {
    /// The text's id.
    pub id: Id,
    /// The text, in which the relations' offsets count.
    pub text: String,
    /// Whether it states a cause.
    pub causal: bool,
    /// The probability that its likeliest sentence or window does, whatever the verdict.
    pub probability: f32,
    /// The probability above which this model calls a text causal.
    pub threshold: f64,
    /// Its relations, in the order of the text. There are some exactly if it is causal.
    pub relations: Vec<CausalRelation>,
}

impl Prediction {
    /// Drops the relation that was kept for scoring from a text that is not called causal.
    pub(super) fn shown(self) -> Self {
        if self.causal { self } else { Self { relations: Vec::new(), ..self } }
    }
}

/// A relation as words of the text.
#[derive(Clone)]
struct Found {
    probability: f32,
    earlier: Range<usize>,
    later: Range<usize>,
    later_is_cause: bool,
    signal: Option<Range<usize>>,
}

impl Found {
    /// Whether both are one relation with other ends.
    fn resembles(&self, other: &Self) -> bool {
        let alike = |one: &Range<usize>, other: &Range<usize>| {
            let shared = one.end.min(other.end).saturating_sub(one.start.max(other.start));
            2 * shared >= one.len() + other.len() - shared
        };
        alike(&self.earlier, &other.earlier) && alike(&self.later, &other.later)
    }
}

/// The units of `within` from one to another whose scores as a start and as an end have the highest sum, with that sum.
fn best_span(starts: &[f32], ends: &[f32], within: Range<usize>) -> (Range<usize>, f32) {
    let (mut start, mut best) = (within.start, (within.start..within.start + 1, f32::NEG_INFINITY));
    for end in within {
        start = if starts[end] > starts[start] { end } else { start };
        if starts[start] + ends[end] > best.1 {
            best = (start..end + 1, starts[start] + ends[end]);
        }
    }
    best
}

fn follow(window: &Window, output: &Output, slot: usize, anchor: usize) -> Found {
    let words = |units: Range<usize>| window.global(units.start)..window.global(units.end);
    let scores = |head| output.scores(slot, head);
    let (later_ends, signal_starts, signal_ends) = (scores(LATER_END), scores(SIGNAL_START), scores(SIGNAL_END));
    let last = (anchor..output.units).max_by(|&one, &other| later_ends[one].total_cmp(&later_ends[other]));
    let (signal, signal_score) = best_span(&signal_starts, &signal_ends, 1..output.units);
    Found {
        probability: output.tag(anchor, ANCHOR),
        earlier: words(best_span(&scores(EARLIER_START), &scores(EARLIER_END), 1..anchor).0),
        later: words(anchor..last.unwrap_or(anchor) + 1),
        later_is_cause: output.tag(anchor, LATER_IS_CAUSE) > 0.5,
        signal: (signal_score > signal_starts[0] + signal_ends[0]).then(|| words(signal)),
    }
}

/// The probability that a window states a cause, and its relations, the likeliest first.
fn read_window(window: &Window, output: &Output) -> (f32, Vec<Found>) {
    let mut relations = Vec::<Found>::new();
    // The first word has nothing before it to be the earlier span.
    for (slot, &anchor) in output.anchors.iter().enumerate().filter(|(_, anchor)| **anchor > 1) {
        if output.tag(anchor, ANCHOR) < LEAST_ANCHOR && !relations.is_empty() {
            break;
        }
        // Doubt about where a span starts spreads a relation's probability over several anchors.
        let found = follow(window, output, slot, anchor);
        match relations.iter_mut().find(|known| known.resembles(&found)) {
            Some(known) => known.probability = (known.probability + found.probability).min(1.0),
            None => relations.push(found),
        }
    }
    relations.sort_by(|one, other| other.probability.total_cmp(&one.probability));
    // The window's own tag and its anchors are two estimates of the same thing.
    let anchored = relations.iter().map(|found| found.probability).sum::<f32>().min(1.0);
    (if relations.is_empty() { 0.0 } else { anchored.midpoint(output.tag(0, CAUSAL)) }, relations)
}

impl Thresholds {
    /// The answer for each text. One that is not called causal still has its likeliest relation, which scoring needs.
    pub fn decide(self, passages: &[Passage], data: &Windows, outputs: &[Output]) -> Vec<Prediction> {
        let answer = |(text, own): (usize, &Range<usize>)| {
            self.answer(&passages[text], &data.words[text], &data.samples[own.clone()], &outputs[own.clone()])
        };
        // Outside a model's own threads, rayon would start its global ones.
        match rayon::current_thread_index() {
            Some(_) => data.texts.par_iter().enumerate().map(answer).collect(),
            None => data.texts.iter().enumerate().map(answer).collect(),
        }
    }

    fn answer(self, passage: &Passage, words: &[Range<usize>], windows: &[Window], outputs: &[Output]) -> Prediction {
        let read = Vec::from_iter(windows.iter().zip(outputs).map(|(window, output)| read_window(window, output)));
        let is_listed = |&(rank, found): &(usize, &Found)| rank == 0 || found.probability > self.relation as f32;
        let mut listed = Vec::<&Found>::new();
        for (window, (_, relations)) in windows.iter().zip(&read).filter(|(_, read)| read.0 > self.causal as f32) {
            let own = relations.iter().enumerate().filter(is_listed).map(|(_, found)| found);
            listed.extend(own.filter(|found| window.owned.contains(&found.later.start)));
        }
        let likeliest = read.iter().max_by(|one, other| one.0.total_cmp(&other.0));
        if listed.is_empty() {
            listed.extend(likeliest.and_then(|(_, relations)| relations.first()));
        }
        listed.sort_by_key(|found| found.later.start);
        listed.dedup_by(|one, other| one.resembles(other));

        let (text, probability) = (&passage.text, likeliest.map_or(0.0, |read| read.0));
        let starts = Vec::from_iter(text.char_indices().map(|(at, _)| at));
        let span = |span: &Range<usize>| {
            let bytes = words[span.start].start..words[span.end - 1].end;
            let [start, end] = [bytes.start, bytes.end].map(|byte| starts.partition_point(|&at| at < byte));
            TextSpan { text: text[bytes].into(), start, end }
        };
        let relation = |Found { probability, earlier, later, later_is_cause, signal }: &Found| {
            let [cause, effect] = if *later_is_cause { [later, earlier] } else { [earlier, later] }.map(span);
            CausalRelation { probability: Some(*probability), cause, effect, signal: signal.as_ref().map(span) }
        };
        Prediction {
            id: passage.id.clone(),
            text: text.clone(),
            causal: probability > self.causal as f32,
            probability,
            threshold: self.causal,
            relations: listed.into_iter().map(relation).collect(),
        }
    }
}

//! Turns a story into windows of clauses, and its pairs into what the network is to say about them.
//!
//! An emotion clause is an anchor, and its one pointer has its causes as targets.

use std::ops::Range;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::{Pair, Pairs, Story};
use crate::Result;
use crate::run::Encoded;
use crate::tasks::extraction::{Shape, Spelling, Unit, Window, Windows};
use crate::text::{Coverage, is_chinese};

/// The tags, which the categories follow. The second is never read: learning it helps the pointer.
pub(super) const EMOTION: usize = 0;
const CAUSE: usize = 1;
pub(super) const FIRST_CATEGORY: usize = 2;
pub(super) const MOST_CATEGORIES: usize = Shape::MOST - FIRST_CATEGORY;

/// The shares of the stories that are trained on whole, and cut close around a pair. The others are cut anywhere outside one.
const WHOLE_SHARE: f64 = 0.5;
const CLOSE_SHARE: f64 = 0.15;

pub(super) fn shape(categories: usize) -> Shape {
    Shape::new([vec![1.0, 0.5], vec![0.3; categories]].concat(), 1, Shape::MOST, false)
}

/// A story's clauses as tokens.
struct Clauses {
    units: Vec<Unit>,
    /// How many are too long, and have lost their ends.
    shortened: usize,
    coverage: Coverage,
}

impl Pairs {
    fn clauses(&self, story: &Story, comma: &[u32]) -> Result<Clauses> {
        let (tokenizer, longest) = (&self.reader.tokenizer, self.reader.longest_unit());
        let mut clauses = Clauses { units: Vec::new(), shortened: 0, coverage: Coverage::default() };
        for (index, clause) in story.clauses.iter().enumerate() {
            // Some corpora keep a clause's full stop and cutting drops it, so it is never read.
            let mut text = Spelling::of(clause).text.trim_end_matches(['.', ',', '。', '，']).to_owned();
            let is_chinese = text.contains(is_chinese);
            text.extend(story.marks.get(index).copied().flatten().filter(|_| !is_chinese));
            let mut unit = tokenizer.encode(&text)?;
            clauses.coverage = [clauses.coverage, tokenizer.coverage(&text, &unit)?].into_iter().sum();
            clauses.shortened += usize::from(unit.len() >= longest);
            unit.truncate(longest - 1);
            // Chinese prose joins clauses with commas. Elsewhere a clause may be a speaker's turn, with commas of its own.
            unit.push(comma.last().copied().filter(|_| is_chinese).unwrap_or(tokenizer.sep()));
            clauses.units.push(unit);
        }
        Ok(clauses)
    }

    fn all_clauses(&self, stories: &[Story], notes: &mut Vec<String>) -> Result<Vec<Clauses>> {
        let comma = self.reader.tokenizer.encode("，")?;
        let all = stories.par_iter().map(|story| self.clauses(story, &comma)).collect::<Vec<_>>();
        let all = all.into_iter().collect::<Result<Vec<_>>>()?;
        if let count @ 1.. = all.iter().map(|clauses| clauses.shortened).sum::<usize>() {
            let longest = self.reader.longest_unit() - 1;
            notes.push(format!("{count} clauses have over {longest} tokens, and only their starts are read"));
        }
        Ok(all)
    }

    pub(super) fn encode_texts(&self, stories: &[Story]) -> Result<Encoded<Windows>> {
        let mut encoded = Encoded { data: Windows::default(), refusals: Vec::new(), notes: Vec::new() };
        for Clauses { units, coverage, .. } in self.all_clauses(stories, &mut encoded.notes)? {
            encoded.data.add(self.reader.windows(&units, 0..units.len()));
            encoded.refusals.push(coverage.refusal_if_most_unknown());
        }
        Ok(encoded)
    }

    /// Each round has as many windows, and stretches of its own.
    pub(super) fn encode_labelled(
        &self,
        stories: &[Story],
        seed: u64,
        rounds: usize,
        notes: &mut Vec<String>,
    ) -> Result<Windows> {
        let (mut data, mut random) = (Windows::default(), ChaCha8Rng::seed_from_u64(seed));
        // Splitting draws the first stream from the same seed.
        random.set_stream(1);
        let all = self.all_clauses(stories, notes)?;
        for (story, Clauses { units, .. }) in (0..rounds).flat_map(|_| stories.iter().zip(&all)) {
            let mut windows = self.reader.windows(units, 0..units.len());
            if !story.labelled().is_empty() {
                if windows.len() == 1 {
                    windows = self.reader.windows(units, around_a_pair(story, &mut random));
                }
                let free = without_emotion(story, &mut random).map(|free| self.reader.windows(units, free));
                windows.extend(free.into_iter().flatten().take(1));
            }
            windows.iter_mut().for_each(|window| self.teach(window, story.labelled()));
            data.add(windows);
        }
        Ok(data)
    }

    pub(super) fn teach(&self, window: &mut Window, pairs: &[Pair]) {
        for unit in 0..=window.held.len() {
            window.tag(unit, EMOTION, false);
            window.tag(unit, CAUSE, false);
        }
        for pair in pairs {
            let Some(emotion) = window.local(pair.emotion) else { continue };
            let causes = Vec::from_iter(pair.causes.iter().filter_map(|&cause| window.local(cause)));
            window.tag(emotion, EMOTION, true);
            causes.iter().for_each(|&cause| window.tag(cause, CAUSE, true));
            window.point(emotion, causes.into_iter().map(|cause| (0, cause)));
            let own = Vec::from_iter(pair.categories());
            for (tag, name) in (FIRST_CATEGORY..).zip(&self.saved.categories).filter(|_| !own.is_empty()) {
                window.tag(emotion, tag, own.contains(name));
            }
        }
    }
}

/// A run of clauses that holds a pair. Its length varies, so that a text's length tells nothing.
fn around_a_pair(story: &Story, random: &mut ChaCha8Rng) -> Range<usize> {
    let (pairs, count, share) = (story.labelled(), story.clauses.len(), random.random::<f64>());
    if share < WHOLE_SHARE {
        return 0..count;
    }
    let Range { start, end } = pairs[random.random_range(0..pairs.len())].extent();
    let most = if share < WHOLE_SHARE + CLOSE_SHARE { 2 } else { count };
    start - random.random_range(0..=start.min(most))..end + random.random_range(0..=(count - end).min(most))
}

/// A run of clauses without an emotion, as most real text is: all that lie between two emotions, or some of them.
fn without_emotion(story: &Story, random: &mut ChaCha8Rng) -> Option<Range<usize>> {
    let runs = story.emotion_free_runs();
    let mut free = runs.choose_weighted(random, Range::len).ok()?.clone();
    if !random.random_bool(WHOLE_SHARE) {
        let [one, other] = [(); 2].map(|()| random.random_range(free.clone()));
        free = one.min(other)..one.max(other) + 1;
    }
    Some(free)
}

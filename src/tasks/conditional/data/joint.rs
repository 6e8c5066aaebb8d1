//! Lays each document out as one sequence of tokens, for the joint model.

use super::{Document, Encoded};
use crate::Result;
use crate::text::{Tokenizer, is_chinese, without_chinese_spaces};

/// The tokens that a sequence has besides its clauses'.
#[derive(Clone, Copy, Debug, serde::Deserialize)]
pub struct Marks {
    /// The token that starts the sequence.
    pub first: u32,
    /// The token that ends it.
    pub last: u32,
    /// The token before each cause.
    pub cause: u32,
    /// The token before the emotion clause.
    pub emotion: u32,
}

/// A sample as one sequence.
#[derive(Clone, Debug)]
pub struct Joint {
    /// Clauses and marks, in reading order, as indexes for [`Encoded::clause`].
    pub pieces: Vec<u32>,
    /// For each of the sample's clauses, which of the pieces it is.
    pub places: Vec<usize>,
    /// The context clauses that there was no room for, by their indexes in the document.
    pub left_out: Vec<usize>,
}

/// What a sample lost to fit in the window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    Nothing,
    Context,
    /// The ends of the pair's own clauses too.
    Pair,
}

/// Corpora drop the punctuation between clauses, without which an encoder would read one run-on sentence. They drop
/// the space after it too, which matters to a tokenizer that `reads_spaces`.
fn punctuated(clause: &str, reads_spaces: bool) -> String {
    let mut text = without_chinese_spaces(clause).trim_end().to_owned();
    match text.chars().next_back() {
        Some(last) if !last.is_alphanumeric() => {}
        _ => text.push(if text.contains(is_chinese) { '，' } else { ',' }),
    }
    if reads_spaces && !text.contains(is_chinese) { format!(" {}", text.trim_start()) } else { text }
}

/// The most tokens that each of these clauses may keep, so that together they have at most `room`.
fn fair_length(lengths: &[usize], room: usize) -> usize {
    (0..=room).rfind(|&most| lengths.iter().map(|&len| len.min(most)).sum::<usize>() <= room).unwrap_or(0)
}

impl Encoded {
    /// Each document as one sequence of at most `window` tokens.
    pub fn joint(documents: &[Document], tokenizer: &Tokenizer, marks: Marks, window: usize) -> Result<Self> {
        let prepare = |clause| punctuated(clause, tokenizer.reads_spaces());
        let mut encoded = Self::from_texts(documents, tokenizer, prepare, |ids, _| match ids.is_empty() {
            true => vec![marks.last],
            false => ids,
        })?;
        let losses = encoded.join(marks, window, |sample| documents[sample].in_model_order().collect());
        let losses = Vec::from_iter(documents.iter().zip(losses));
        if let Some((document, _)) = losses.iter().find(|(_, loss)| loss.is_none()) {
            return Err(document.error(format!("there are too many causes for the model's {window} tokens")));
        }
        for (loss, cause) in [
            (Loss::Context, "the clauses farthest from the pair are left out"),
            (Loss::Pair, "the pair alone is too long, and its clauses are cut"),
        ] {
            let mut affected = losses.iter().filter(|(_, found)| *found == Some(loss));
            if let Some((first, _)) = affected.next() {
                let (count, all) = (affected.count() + 1, documents.len());
                let cause = format!("to fit in {window} tokens, {cause} ({count} of {all} samples)");
                encoded.notes.push(first.error(cause).to_string());
            }
        }
        Ok(encoded)
    }

    /// Makes each sample one sequence, given where in its document each of its clauses stands. A sample whose pair
    /// cannot fit at all gives `None`.
    pub fn join(&mut self, marks: Marks, window: usize, indexes: impl Fn(usize) -> Vec<usize>) -> Vec<Option<Loss>> {
        let marks = [marks.first, marks.last, marks.cause, marks.emotion].map(|mark| self.push_clause([mark]));
        (0..self.samples.len()).map(|sample| self.join_sample(sample, &indexes(sample), marks, window)).collect()
    }

    /// Leaves a joint sample's classifiers the `slots` causes that are nearest the emotion. The others keep their marks, and
    /// count through the encoder.
    pub(crate) fn keep_nearest_causes(&mut self, slots: usize) {
        for sample in &mut self.samples {
            let Some(Joint { places, .. }) = &mut sample.joint else { continue };
            while sample.causes > slots {
                // Causes are in the order of the text, so the farthest is the first or the last.
                let (last, distance) =
                    (sample.causes - 1, |cause: usize| places[cause].abs_diff(places[sample.causes]));
                let farthest = if distance(0) >= distance(last) { 0 } else { last };
                places.remove(farthest);
                sample.clauses.remove(farthest);
                sample.conditions.iter_mut().for_each(|position| *position -= 1);
                sample.causes = last;
            }
        }
    }

    /// For checking arithmetic: marks from the first three ids, clauses in reverse, and an emotion that is its own
    /// cause wherever there are two causes.
    pub fn join_arbitrarily(&mut self, window: usize) {
        let shapes = Vec::from_iter(self.samples.iter().map(|sample| (sample.clauses.len(), sample.causes)));
        self.join(Marks { first: 0, last: 0, cause: 1, emotion: 2 }, window, |sample| {
            let (clauses, causes) = shapes[sample];
            Vec::from_iter((0..clauses).map(|at| clauses - if (causes, at) == (2, 2) { 0 } else { at }))
        });
    }

    fn join_sample(&mut self, sample: usize, indexes: &[usize], marks: [u32; 4], window: usize) -> Option<Loss> {
        let (mut clauses, emotion) = (self.samples[sample].clauses.clone(), self.samples[sample].causes);
        let is_twin = |position: usize| position == emotion && indexes[..emotion].contains(&indexes[emotion]);
        let pair = (0..=emotion).filter(|&position| !is_twin(position));
        let lengths = Vec::from_iter(pair.map(|position| self.clause(clauses[position]).len()));
        let room = window.checked_sub(3 + emotion).filter(|&room| room >= lengths.len())?;
        let (mut loss, mut spare) = (Loss::Nothing, room.saturating_sub(lengths.iter().sum()));
        if lengths.iter().sum::<usize>() > room {
            let most = fair_length(&lengths, room);
            for clause in &mut clauses[..=emotion] {
                *clause = self.push_clause(Vec::from_iter(self.clause(*clause).iter().copied().take(most)));
            }
            loss = Loss::Pair;
        }

        let mut context = Vec::from_iter(emotion + 1..clauses.len());
        context.sort_by_cached_key(|&position| {
            indexes[..=emotion].iter().map(|index| index.abs_diff(indexes[position])).min()
        });
        let fits = |&&position: &&usize| {
            spare.checked_sub(self.clause(clauses[position]).len()).map(|left| spare = left).is_some()
        };
        let mut left_out = context.split_off(context.iter().take_while(fits).count());
        left_out.sort_unstable();
        if loss == Loss::Nothing && !left_out.is_empty() {
            loss = Loss::Context;
        }
        let kept = Vec::from_iter((0..clauses.len()).filter(|position| left_out.binary_search(position).is_err()));

        let [first, last, cause_mark, emotion_mark] = marks;
        let (mut pieces, mut places) = (vec![first], vec![0; kept.len()]);
        let mut reading = Vec::from_iter(0..kept.len());
        reading.sort_by_key(|&at| indexes[kept[at]]);
        for roles in reading.chunk_by(|&one, &other| indexes[kept[one]] == indexes[kept[other]]) {
            let pair = roles.iter().filter(|&&at| at <= emotion);
            pieces.extend(pair.map(|&at| if at == emotion { emotion_mark } else { cause_mark }));
            roles.iter().for_each(|&at| places[at] = pieces.len());
            pieces.push(clauses[kept[roles[0]]]);
        }
        pieces.push(last);

        let words = pieces.iter().map(|&piece| self.clause(piece).len()).sum();
        let sample = &mut self.samples[sample];
        sample.conditions = sample.conditions.iter().filter_map(|position| kept.binary_search(position).ok()).collect();
        sample.clauses = kept.iter().map(|&position| clauses[position]).collect();
        sample.words = words;
        sample.joint = Some(Joint { pieces, places, left_out: left_out.iter().map(|&at| indexes[at]).collect() });
        Some(loss)
    }
}

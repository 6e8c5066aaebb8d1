//! Shows texts and their relations to people.

use super::{CausalRelation, Passage, Prediction};
use crate::run::Emphasis::{Cause, Condition, Effect, Heading, Plain};
use crate::run::{Example, Examples, Explanation, Piece, Text};

const CAUSAL: [&str; 2] = ["not causal", "causal"];

pub(super) fn examples(test: &[Passage], answers: &[Prediction]) -> Examples {
    let outcomes = test.iter().zip(answers).map(|(passage, answer)| (passage.causal == Some(true), answer.causal));
    let chosen = Examples::choose(outcomes.collect(), |_| ());
    Examples {
        design: None,
        examples: chosen.into_iter().map(|index| example(&test[index], &answers[index])).collect(),
    }
}

/// A verdict with its relations, so that an answer is right only if its spans are.
fn in_words(causal: bool, relations: &[CausalRelation]) -> String {
    let arrow = |relation: &CausalRelation| format!("“{}” → “{}”", relation.cause.text, relation.effect.text);
    let mut arrows = Vec::from_iter(relations.iter().map(arrow));
    arrows.sort();
    if arrows.is_empty() { CAUSAL[usize::from(causal)].into() } else { arrows.join("; ") }
}

fn example(passage: &Passage, answer: &Prediction) -> Example {
    let mut pieces: Vec<Piece> = Vec::new();
    for (offset, character) in passage.text.chars().enumerate() {
        let spans = passage.relations.iter().flat_map(CausalRelation::spans);
        let mut roles = Piece::roles(spans.map(|(role, span)| (role, span.range().contains(&offset))));
        roles.sort_unstable();
        roles.dedup();
        match pieces.last_mut() {
            Some(last) if last.roles == roles => last.text.push(character),
            _ => pieces.push(Piece { text: character.into(), roles, ..Piece::default() }),
        }
    }
    Example {
        id: passage.id.to_string(),
        truth: in_words(passage.causal == Some(true), &passage.relations),
        answer: in_words(answer.causal, &answer.relations),
        probability: answer.probability.into(),
        claim: "it states a cause".into(),
        threshold: answer.threshold,
        text: Text::Context(pieces),
    }
}

pub(super) fn explain(prediction: &Prediction) -> Explanation {
    let mut page = Explanation::default();
    page.put(Heading, format_args!("{}: {}", prediction.id, CAUSAL[usize::from(prediction.causal)]));
    page.figures(prediction.probability.into(), "it states a cause", prediction.threshold);
    let mut characters = Vec::from_iter(prediction.text.chars().map(|character| (Plain, character)));
    for CausalRelation { cause, effect, signal, .. } in prediction.relations.iter().rev() {
        for (emphasis, span) in [(Effect, Some(effect)), (Cause, Some(cause)), (Condition, signal.as_ref())] {
            let own = span.and_then(|span| characters.get_mut(span.range())).unwrap_or_default();
            own.iter_mut().for_each(|character| character.0 = emphasis);
        }
    }
    page.put(Plain, "    ");
    for run in characters.chunk_by(|one, other| one.0 == other.0) {
        page.put(run[0].0, String::from_iter(run.iter().map(|character| character.1)));
    }
    page.line(Plain, "");
    for relation in &prediction.relations {
        page.put(Plain, format_args!("    {:.3}  ", relation.probability.unwrap_or(1.0)));
        page.put(Cause, format_args!("[cause: {}]", relation.cause.text));
        page.put(Plain, " -> ");
        page.put(Effect, format_args!("[effect: {}]", relation.effect.text));
        page.line(Condition, relation.signal.as_ref().map_or(String::new(), |it| format!("  [signal: {}]", it.text)));
    }
    page
}

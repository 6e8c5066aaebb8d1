//! Turns relations into token ids, with markers around their spans.

use rayon::prelude::*;

use super::Example;
use super::crest::{Relation, Specials, Target, mark};
use crate::engine::nn::EncoderConfig;
use crate::run::Encoded;
use crate::text::{Tokenizer, add_markers};
use crate::{Error, Result};

/// What turns relations into ids.
pub struct Marker {
    pub tokenizer: Tokenizer,
    pub specials: Specials,
    pub target: Target,
    pub window: usize,
}

impl Marker {
    /// Markers that the vocabulary lacks are added to it, and to `encoder`'s size.
    pub fn new(mut tokenizer: Tokenizer, encoder: &mut EncoderConfig, target: Target, window: usize) -> Result<Self> {
        const SHORTEST: usize = 8;
        if !(SHORTEST..=encoder.longest_sequence()).contains(&window) {
            let longest = encoder.longest_sequence();
            return Err(Error::Settings(format!(
                "`--max-length` is {window}, but must be from {SHORTEST} to {longest} for this encoder"
            )));
        }
        let markers = add_markers(&mut tokenizer, encoder)?;
        Ok(Self {
            specials: Specials { cls: tokenizer.cls(), sep: tokenizer.sep(), markers },
            tokenizer,
            target,
            window,
        })
    }

    /// An error if most of the text is unknown to the tokenizer.
    pub fn check_fit(&self, relations: &[Relation]) -> Result<()> {
        self.tokenizer.check_fit(&Vec::from_iter(relations.iter().map(|relation| &*relation.context)))
    }

    pub fn encode(&self, relations: &[Relation]) -> Result<Encoded<Vec<Example>>> {
        let reads_spaces = self.tokenizer.reads_spaces();
        let tokenize = |text: &str| self.tokenizer.encode(if reads_spaces { text } else { text.trim_start() });
        let marked: Vec<Result<_>> = relations
            .par_iter()
            .map(|relation| {
                let marked = mark(relation, &self.specials, self.window, &tokenize)?;
                Ok((self.tokenizer.coverage(&relation.context, &marked.ids)?, marked))
            })
            .collect();
        let (mut encoded, mut windowed) = (Encoded { data: Vec::new(), refusals: Vec::new(), notes: Vec::new() }, 0);
        for (marked, relation) in marked.into_iter().zip(relations) {
            let (coverage, marked) = marked?;
            windowed += usize::from(marked.windowed);
            encoded.data.push(Example { ids: marked.ids, class: relation.class(self.target) == Some(true) });
            encoded.refusals.push(coverage.refusal_if_most_unknown());
        }
        if windowed > 0 {
            let (all, window) = (relations.len(), self.window);
            encoded.notes.push(format!(
                "{windowed} of {all} rows have over {window} tokens, and lose the context farthest from their spans"
            ));
        }
        Ok(encoded)
    }
}

//! The marker tokens that the joint and direction models put among their text's.

use super::Tokenizer;
use crate::Result;
use crate::engine::nn::EncoderConfig;

/// The four markers' ids. Those that the vocabulary lacks are added to it, and to `encoder`'s size.
pub fn add_markers(tokenizer: &mut Tokenizer, encoder: &mut EncoderConfig) -> Result<[u32; 4]> {
    let markers = tokenizer.add_markers(encoder.vocab_size as u32)?;
    encoder.vocab_size = encoder.vocab_size.max(tokenizer.len());
    Ok(markers)
}

/// The id that `bracket` has as a word, unless the vocabulary lacks it.
pub fn bracket_id(tokenizer: &Tokenizer, bracket: char) -> Result<Option<u32>> {
    let text = format!(" {bracket}");
    // SentencePiece may give the space a token of its own.
    let last = tokenizer.encode(&text)?.pop();
    Ok(last.filter(|&id| Some(id) != tokenizer.unknown()))
}

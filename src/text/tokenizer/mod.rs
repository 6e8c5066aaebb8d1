//! The tokenizers of pretrained encoders.

mod added;
mod class;
mod engine;
mod fit;
mod model;
mod offsets;
mod reading;
mod saving;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use tokenizers::{Encoding, ModelWrapper};

use self::added::{AddedTokens, MARKERS};
use self::engine::Engine;
use self::reading::Definition;
use self::saving::Description;
use super::lines::excerpt;
use super::stored::Stored;
use crate::{Error, Result};

const MAX_TOKENS: usize = 1 << 21;

/// Turns text into the ids that transformers would give it, except that no text ever becomes a control token.
#[derive(Clone)]
pub struct Tokenizer {
    path: PathBuf,
    engine: Arc<Engine>,
    added: AddedTokens,
    description: Arc<Description>,
    cls: u32,
    sep: u32,
    notes: Vec<String>,
}

impl Tokenizer {
    /// The tokenizer itself, in order of preference.
    pub(crate) const VOCABULARY_FILES: [&str; 3] = ["tokenizer.json", "vocab.txt", "vocab.json"];
    /// What a `vocab.json` needs beside it.
    pub(crate) const MERGES_FILE: &str = "merges.txt";
    pub(crate) const SETTINGS_FILE: &str = "tokenizer_config.json";
    /// Tokens added to a `vocab.txt` or a `vocab.json`.
    pub(crate) const ADDITIONS_FILE: &str = "added_tokens.json";
    /// Recognised only to say how to convert them.
    pub(crate) const SENTENCEPIECE_FILES: [&str; 2] = ["spiece.model", "sentencepiece.bpe.model"];

    /// Reads a folder's `tokenizer.json`, or else its `vocab.txt`, or else its `vocab.json` and `merges.txt`, under the
    /// settings of `tokenizer_config.json`.
    pub fn open<'a>(folder: impl Into<Stored<'a>>) -> Result<Self> {
        let mut notes = Vec::new();
        let (path, definition, description) = reading::read(&folder.into(), &mut notes)?;
        let Definition { model, normalizer, pre_tokenizer, added, .. } = definition;
        let token = |role| description.token(role).and_then(|token| Some((token.to_owned(), added.id(&model, token)?)));
        let id = |role, usual| {
            let missing = || Error::file(&path, format!("the vocabulary has no {role}, such as {usual}"));
            token(role).map(|(_, id)| id).ok_or_else(missing)
        };
        let (cls, sep) = (id("cls_token", "[CLS] or <s>")?, id("sep_token", "[SEP] or </s>")?);
        // BPE can spell any text in bytes.
        if !matches!(model, ModelWrapper::BPE(_)) {
            id("unk_token", "[UNK] or <unk>")?;
        }
        let unknown = token("unk_token");
        let engine = Engine::new(model, &normalizer, &pre_tokenizer, &added, unknown);
        let engine = engine.map_err(|cause| Error::file(&path, format!("not a usable tokenizer: {cause}")))?;
        Ok(Self { path, engine: engine.into(), added, description: description.into(), cls, sep, notes })
    }

    /// The ids of `text`, with no `[CLS]` or `[SEP]` around them.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.run(text, false)?.get_ids().to_vec())
    }

    /// [`encode`](Self::encode) for each text, in parallel.
    pub fn encode_all(&self, texts: &[&str]) -> Result<Vec<Vec<u32>>> {
        texts.par_iter().map(|text| self.encode(text)).collect()
    }

    fn run(&self, text: &str, with_offsets: bool) -> Result<Encoding> {
        let encoding = self.engine.encode(text, with_offsets);
        encoding.map_err(|cause| Error::file(&self.path, format!("cannot tokenize `{}`: {cause}", excerpt(text))))
    }

    /// Whether a word's ids may depend on a space before it, as with BPE. A piece of a longer text should then be
    /// encoded with the space that comes before it there.
    pub fn reads_spaces(&self) -> bool {
        matches!(self.engine.model(), ModelWrapper::BPE(_))
    }

    /// The id of the token that starts a sequence.
    pub fn cls(&self) -> u32 {
        self.cls
    }

    /// The id of the token that ends a sequence.
    pub fn sep(&self) -> u32 {
        self.sep
    }

    pub(super) fn unknown(&self) -> Option<u32> {
        self.engine.unknown()
    }

    /// The highest id plus one: how many rows the embedding needs.
    #[expect(clippy::len_without_is_empty, reason = "there are always special tokens")]
    pub fn len(&self) -> usize {
        self.added.next_id(self.engine.model()) as usize
    }

    /// What `open` had to assume.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The ids of `[unused1]` to `[unused4]`. Those that the vocabulary lacks are added from `first_free_id`, which is
    /// the model's vocabulary size, or from [`len`](Self::len) if that is greater.
    pub fn add_markers(&mut self, first_free_id: u32) -> Result<[u32; 4]> {
        if first_free_id as usize > MAX_TOKENS {
            return Err(Error::Settings(format!("no vocabulary has room for markers from id {first_free_id} on")));
        }
        // In transformers, a space before a marker would otherwise be a token of its own.
        let takes_space = self.reads_spaces();
        Ok(MARKERS.map(|marker| {
            let token = self.added.make_special(self.engine.model(), marker, first_free_id);
            token.lstrip |= takes_space;
            token.id
        }))
    }

    /// Writes `tokenizer.json` and `tokenizer_config.json`, for [`open`](Self::open) and for transformers.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.description.save(folder.as_ref(), &self.engine, &self.added)
    }
}

impl std::fmt::Debug for Tokenizer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Tokenizer").field("len", &self.len()).finish_non_exhaustive()
    }
}

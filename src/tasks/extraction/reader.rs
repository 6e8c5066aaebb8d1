//! A trained model's encoder and tokenizer, and its folder's `config.json`.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::model::ENCODER;
use crate::engine::nn::Transformer;
use crate::run::folder::{CONFIG, FORMAT_VERSION, read_config, read_tokenizer};
use crate::run::start::SavedEncoder;
use crate::text::{Stored, Tokenizer, is_chinese, write_json};
use crate::{Error, Result};

const SHORTEST_WINDOW: usize = 8;

/// What turns text into windows, with the sizes of the encoder that reads them.
#[derive(Clone)]
pub(crate) struct Reader {
    pub model: Transformer,
    pub tokenizer: Tokenizer,
    /// The most tokens in a window.
    pub window: usize,
    /// The encoder's config as transformers has it.
    pub raw_config: Map<String, Value>,
}

#[derive(Serialize, Deserialize)]
struct Saved<Own> {
    format_version: u64,
    task: String,
    window: usize,
    model: Transformer,
    #[serde(flatten)]
    own: Own,
    encoder: Map<String, Value>,
    /// How the model was made, which is not needed to run it.
    #[serde(default)]
    training: Value,
}

impl Reader {
    pub fn validate(&self) -> Result<()> {
        self.model.encoder.validate()?;
        let (window, longest) = (self.window, self.model.encoder.longest_sequence());
        if (SHORTEST_WINDOW..=longest).contains(&window) {
            return Ok(());
        }
        Err(Error::Settings(format!(
            "`--max-length` is {window}, but must be from {SHORTEST_WINDOW} to {longest} for this encoder"
        )))
    }

    /// Also gives the part of the config that is the task's own.
    pub fn open<Own: DeserializeOwned>(folder: &Stored, task: &str) -> Result<(Self, Own)> {
        let Saved { window, model, own, encoder, .. } = read_config(folder, task)?;
        let reader = Self { tokenizer: read_tokenizer(folder, &model.encoder)?, model, window, raw_config: encoder };
        reader.validate().map_err(|cause| Error::file(&folder.join(CONFIG), cause))?;
        Ok((reader, own))
    }

    /// Writes the tokenizer's files, and then the config.
    pub fn save(&self, folder: &Path, task: &str, own: impl Serialize, training: Value) -> Result<()> {
        self.tokenizer.save(folder)?;
        let (model, encoder, window) = (self.model.clone(), self.raw_config.clone(), self.window);
        let saved = Saved { format_version: FORMAT_VERSION, task: task.into(), window, model, own, encoder, training };
        write_json(&folder.join(CONFIG), &saved)
    }

    pub fn saved_encoder(&self) -> SavedEncoder {
        SavedEncoder {
            config: self.model.encoder.clone(),
            raw_config: self.raw_config.clone(),
            tokenizer: self.tokenizer.clone(),
            prefix: ENCODER.into(),
            has_pooler: false,
            knows_markers: false,
        }
    }
}

/// A text spaced as prose is. Corpora write `it fell .` where people write `it fell.`, and to a BPE tokenizer those
/// are different stops.
pub(crate) struct Spelling {
    pub text: String,
    /// For each byte of `text`, where it is in the original.
    pub sources: Vec<usize>,
}

impl Spelling {
    pub fn of(original: &str) -> Self {
        let (mut text, mut sources, mut gap) = (String::new(), Vec::with_capacity(original.len()), None);
        for (at, character) in original.char_indices() {
            if character.is_whitespace() {
                gap = Some(at);
                continue;
            }
            let clings = is_chinese(character) || ",.;:!?)%".contains(character);
            let is_open = text.is_empty() || text.ends_with(|last| last == '(' || is_chinese(last));
            if let Some(space) = gap.take().filter(|_| !clings && !is_open) {
                text.push(' ');
                sources.push(space);
            }
            text.push(character);
            sources.extend(at..at + character.len_utf8());
        }
        Self { text, sources }
    }
}

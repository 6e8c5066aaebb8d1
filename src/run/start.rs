//! Where a run's first weights come from: a pretrained checkpoint, or a model that `--init` names.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::folder::read_task;
use super::{Digest, Seen, Trained};
use crate::engine::nn::{EncoderConfig, Tensor};
use crate::text::{Checkpoint, Tokenizer, bracket_id};
use crate::{Error, Result};

/// The pretrained encoder inside a trained model.
pub struct SavedEncoder {
    pub(crate) config: EncoderConfig,
    /// The config as transformers has it.
    pub(crate) raw_config: Map<String, Value>,
    pub(crate) tokenizer: Tokenizer,
    /// What the model puts before the names of the encoder's tensors.
    pub(crate) prefix: String,
    pub(crate) has_pooler: bool,
    /// Whether the model was trained with marker tokens in its text.
    pub(crate) knows_markers: bool,
}

enum Weights {
    /// The weights are left random, which serves for timing.
    Seeded,
    Checkpoint(Box<Checkpoint>),
    Trained {
        model: Arc<Trained>,
        prefix: String,
        has_pooler: bool,
    },
}

/// A pretrained encoder, or only its shape.
pub(crate) struct Pretrained {
    pub config: EncoderConfig,
    /// The config as transformers has it.
    pub raw_config: Map<String, Value>,
    pub tokenizer: Tokenizer,
    pub notes: Vec<String>,
    /// Its Hugging Face name, or else words that give no path away.
    pub name: String,
    /// The folder that the user gave, or the one that it was downloaded to.
    pub folder: PathBuf,
    weights: Weights,
    knows_markers: bool,
    /// Each marker's id, and that of the token whose embedding it starts with.
    marker_starts: Vec<[u32; 2]>,
}

impl Pretrained {
    /// With `seeded`, the weights need not exist.
    pub fn open(model: &str, seeded: bool) -> Result<Self> {
        let checkpoint = if seeded { Checkpoint::open_without_weights(model) } else { Checkpoint::open(model) }?;
        let (name, folder) = match Path::new(model).is_dir() {
            true => (local_name(&checkpoint.config), model.into()),
            // A snapshot lies two levels below its model's folder in the cache.
            false => (model.to_owned(), checkpoint.folder.ancestors().nth(2).unwrap_or(&checkpoint.folder).into()),
        };
        Ok(Self {
            config: checkpoint.config.clone(),
            raw_config: checkpoint.raw_config.clone(),
            tokenizer: checkpoint.tokenizer.clone(),
            notes: checkpoint.notes.clone(),
            name,
            folder,
            // A direction model's folder is a checkpoint too.
            knows_markers: read_task(&checkpoint.folder).is_ok(),
            marker_starts: Vec::new(),
            weights: if seeded { Weights::Seeded } else { Weights::Checkpoint(checkpoint.into()) },
        })
    }

    pub fn of_trained(trained: &Arc<Trained>) -> Result<Self> {
        let cause = "this model has a BiLSTM, and no pretrained encoder that another task could start from";
        let SavedEncoder { config, raw_config, tokenizer, prefix, has_pooler, knows_markers } =
            trained.encoder.as_ref().ok_or_else(|| Error::file(&trained.folder, cause))?;
        Ok(Self {
            config: config.clone(),
            raw_config: raw_config.clone(),
            tokenizer: tokenizer.clone(),
            notes: Vec::new(),
            name: local_name(config),
            folder: trained.folder.clone(),
            weights: Weights::Trained { model: trained.clone(), prefix: prefix.clone(), has_pooler: *has_pooler },
            knows_markers: *knows_markers,
            marker_starts: Vec::new(),
        })
    }

    /// Has markers that were never trained start as brackets. Pretraining leaves unused tokens nearly alike, and
    /// fine-tuning moves an embedding too little to part them.
    pub fn start_as_brackets(&mut self, markers: impl IntoIterator<Item = (u32, char)>) -> Result<()> {
        for (marker, bracket) in markers.into_iter().filter(|_| !self.knows_markers) {
            self.marker_starts.extend(bracket_id(&self.tokenizer, bracket)?.map(|start| [marker, start]));
        }
        Ok(())
    }

    /// As [`Task::load`](super::Task::load), for the tensors whose names start with `prefix`. The model may
    /// have rows for more tokens than the checkpoint, and a pooler that the checkpoint lacks.
    pub fn load(&self, prefix: &str, tensor: &Tensor, values: &mut [f32]) -> Result<bool> {
        let Some(name) = tensor.name.strip_prefix(prefix) else { return Ok(false) };
        if name.starts_with("pooler.") && !self.has_pooler() {
            return Ok(false);
        }
        let (mut shape, is_embedding) = (tensor.shape.clone(), name == "embeddings.word_embeddings.weight");
        if is_embedding {
            shape[0] = self.config.vocab_size;
        }
        let stored = &mut values[..shape.iter().product()];
        match &self.weights {
            Weights::Seeded => return Ok(false),
            Weights::Checkpoint(checkpoint) => checkpoint.read(name, &shape, stored),
            Weights::Trained { model, prefix, .. } => model.read(&format!("{prefix}{name}"), &shape, stored),
        }?;
        for ids in self.marker_starts.iter().filter(|_| is_embedding) {
            let [to, from] = ids.map(|id| id as usize * shape[1]);
            values.copy_within(from..from + shape[1], to);
        }
        Ok(shape == tensor.shape)
    }

    pub fn has_pooler(&self) -> bool {
        match &self.weights {
            Weights::Seeded => false,
            Weights::Checkpoint(found) => ["pooler.weight", "pooler.dense.weight"].iter().any(|name| found.has(name)),
            Weights::Trained { has_pooler, .. } => *has_pooler,
        }
    }

    /// The config for a model's folder. transformers notes in it where the checkpoint once lay.
    pub fn config_to_save(&self) -> Map<String, Value> {
        let mut config = self.raw_config.clone();
        config.retain(|key, _| !key.ends_with("name_or_path"));
        config
    }
}

fn local_name(config: &EncoderConfig) -> String {
    format!("local {}", config.family.name())
}

/// What `--encoder` comes to under `--init`. The final slash keeps a folder named `lstm` from being taken for the BiLSTM.
pub(crate) fn encoder_of(init: &Path) -> String {
    init.join("").display().to_string()
}

/// Says what a run takes from the model of `--init`.
pub(crate) fn init_note(with_head: bool, replaces_encoder: bool) -> String {
    let taken = match with_head {
        true => "the encoder and the head of `--init`, whose task is the same",
        false => "the encoder alone of `--init`, whose task is another: the head is new",
    };
    format!("starting from {taken}{}", if replaces_encoder { "; `--encoder` is not used" } else { "" })
}

/// Gives what a run's model will have seen: its own training and development texts, and those of the model in `start`.
/// Test samples that the latter has seen are no test, and are left out.
pub(crate) fn account_for_seen<T>(
    start: Option<&Path>,
    [train, development, test]: &[Vec<Digest>; 3],
    test_samples: &mut Vec<T>,
    notes: &mut Vec<String>,
) -> Result<Seen> {
    let start = start.filter(|&folder| read_task(folder).is_ok());
    let inherited = start.map(Seen::read).transpose()?;
    if let Some(None) = inherited {
        notes.push(
            "the starting model has no record of its texts, so any that are tested here flatter the scores".into(),
        );
    }
    let (mut seen, mut digests) = (inherited.flatten().unwrap_or_default(), test.iter());
    test_samples.retain(|_| digests.next().is_some_and(|&digest| !seen.has(digest)));
    if let count @ 1.. = test.len() - test_samples.len() {
        let all = test.len();
        notes.push(format!(
            "{count} of {all} test samples are left out: the starting model was trained or chosen on them"
        ));
    }
    seen.add(train.iter().chain(development).copied());
    Ok(seen)
}

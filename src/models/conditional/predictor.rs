//! Opens a trained model's folder and answers for documents.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Config, Inference, Model, Prediction, Verdict, self_check};
use crate::backend::{Backend, Device, on_device};
use crate::data::{Document, Encoded, Vocabulary};
use crate::models::folder::{self, CONFIG, FORMAT_VERSION, WEIGHTS};
use crate::{Error, Result};

pub const VOCABULARY: &str = "vocab.txt";
const TASK: &str = "conditional";

/// A folder's `config.json`. `training` records how the model was made, and is not needed to run it.
#[derive(Serialize, Deserialize)]
pub struct SavedConfig<Training> {
    format_version: u64,
    task: String,
    pub model: Config,
    pub training: Training,
}

impl<Training> SavedConfig<Training> {
    pub fn new(model: Config, training: Training) -> Self {
        Self { format_version: FORMAT_VERSION, task: TASK.into(), model, training }
    }
}

type Run = Box<dyn FnMut(&Encoded) -> Result<Vec<Verdict>> + Send>;

/// A trained model on a device.
pub struct Predictor {
    config: Config,
    vocabulary: Vocabulary,
    run: Run,
}

impl Predictor {
    pub fn open(folder: &Path, device: Device) -> Result<Self> {
        let saved: SavedConfig<Option<serde::de::IgnoredAny>> = folder::read_config(folder)?;
        if saved.task != TASK {
            return Err(Error::file(&folder.join(CONFIG), format!("the task is {:?}, not {TASK:?}", saved.task)));
        }
        let config = saved.model;
        config.validate().map_err(|cause| Error::file(&folder.join(CONFIG), cause))?;
        let vocabulary = Vocabulary::read(&folder.join(VOCABULARY))?;
        if vocabulary.len() != config.vocabulary_size {
            let cause = format!("there are {} words, but {CONFIG} says {}", vocabulary.len(), config.vocabulary_size);
            return Err(Error::file(&folder.join(VOCABULARY), cause));
        }
        let run = on_device!(device, backend => load(backend, &config, &folder.join(WEIGHTS))?);
        Ok(Self { config, vocabulary, run })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn predict(&mut self, documents: &[Document]) -> Result<Vec<Prediction>> {
        documents.iter().try_for_each(|document| self.config.admit(document))?;
        let verdicts = (self.run)(&Encoded::new(documents, &self.vocabulary)?)?;
        Ok(Prediction::for_all(documents, &verdicts))
    }
}

fn load<B: Backend<Real = f32> + 'static>(backend: B, config: &Config, weights: &Path) -> Result<Run> {
    let model = Model::new(&backend, config, |layout| folder::read_weights(weights, layout))?;
    self_check(&backend, config)?;
    let mut inference = Inference::new(config);
    Ok(Box::new(move |data| inference.run(&backend, &model, data)))
}

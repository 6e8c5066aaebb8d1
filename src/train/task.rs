//! From documents and settings to what training needs: a split, a vocabulary, a model.

use std::path::Path;

use super::{ModelSettings, Settings};
use crate::backend::Backend;
use crate::data::{Document, Encoded, Split, Vocabulary, WordVectors, read_vectors, split};
use crate::models::conditional::{Config, Model};
use crate::{Error, Result};

/// Frozen vectors keep this many of their file's first words beyond the data's own, for the documents to come.
const EXTRA_WORDS: usize = 100_000;

pub struct Task {
    pub split: Split,
    pub vocabulary: Vocabulary,
    pub config: Config,
    pub train: Encoded,
    pub notes: Vec<String>,
    /// The first rows of the embedding.
    vectors: Vec<f32>,
    seed: u64,
}

impl Task {
    pub fn new(documents: &[Document], settings: &Settings) -> Result<Self> {
        settings.validate()?;
        let mut config = settings.model.config();
        config.make_room_for(documents)?;
        let mut split = split(documents, settings.protocol, settings.fold, settings.variants, settings.seed)?;
        let mut notes = std::mem::take(&mut split.notes);
        let (vocabulary, vectors) = match &settings.model.vectors {
            None => (Vocabulary::from_documents(&split.train)?, Vec::new()),
            Some(path) => {
                let vectors = pretrained(path, &settings.model, documents, &split.train)?;
                config.embedding_size = vectors.width;
                notes.extend(vectors.notes);
                (vectors.vocabulary, vectors.values)
            }
        };
        config.vocabulary_size = vocabulary.len();
        let train = Encoded::new(&split.train, &vocabulary)?;
        Ok(Self { split, vocabulary, config, train, notes, vectors, seed: settings.seed })
    }

    pub fn initial_model<B: Backend<Real = f32>>(&self, backend: &B, config: &Config) -> Result<Model<B>> {
        Model::new(backend, config, |layout| {
            let mut values = layout.random(self.seed);
            // The embedding is the first tensor.
            values[..self.vectors.len()].copy_from_slice(&self.vectors);
            Ok(values)
        })
    }
}

/// Frozen vectors serve every word that has one. Tuned ones serve the training words, with or without one, since the
/// penalty on the parameters would shrink any other word's vector to nothing.
fn pretrained(
    path: &Path,
    settings: &ModelSettings,
    documents: &[Document],
    train: &[Document],
) -> Result<WordVectors> {
    let (served, extra) = if settings.tune_vectors { (train, 0) } else { (documents, EXTRA_WORDS) };
    let wanted = Vocabulary::from_documents(served)?;
    let mut vectors = read_vectors(path, &wanted, extra)?;
    if let Some(size) = settings.embedding_size.filter(|&size| size != vectors.width) {
        return Err(Error::file(
            path,
            format!("the vectors are {} wide, but `--embedding-size` is {size}", vectors.width),
        ));
    }
    if settings.tune_vectors {
        vectors.vocabulary = Vocabulary::from_words(vectors.vocabulary.words().iter().chain(wanted.words()).cloned());
    }
    Ok(vectors)
}

//! Writes a trained model's encoder as a pretrained checkpoint.

use std::path::Path;

use super::open_trained;
use crate::engine::weights::write_views;
use crate::run::folder::{CONFIG, WEIGHTS};
use crate::text::write_json;
use crate::{Error, Result};

/// These describe a head, or the weights that the encoder once had.
const OUTDATED_KEYS: [&str; 7] =
    ["architectures", "id2label", "label2id", "num_labels", "_num_labels", "problem_type", "torch_dtype"];

/// Writes the encoder of the model in `folder`, with its tokenizer, to a new or empty folder. That opens in transformers'
/// `AutoModel` and `AutoTokenizer`. Only a direction model has trained a pooler, so no other's has one.
pub fn export_encoder(folder: impl AsRef<Path>, out: impl AsRef<Path>) -> Result<()> {
    let (trained, out) = (open_trained(folder.as_ref())?, out.as_ref());
    let cause = "this model has a BiLSTM, and no pretrained encoder to export";
    let encoder = trained.encoder.as_ref().ok_or_else(|| Error::file(&trained.folder, cause))?;
    if out.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::file(out, "this folder has files in it already: choose another `--out`"));
    }
    let tensors = trained.tensors()?;
    let own = tensors.iter().filter_map(|(name, view)| Some((name.strip_prefix(&encoder.prefix)?, view)));
    write_views(&out.join(WEIGHTS), own.collect())?;
    encoder.tokenizer.save(out)?;
    let mut config = encoder.raw_config.clone();
    config.retain(|key, _| !OUTDATED_KEYS.contains(&key.as_str()));
    config.insert("model_type".into(), encoder.config.family.name().into());
    config.insert("vocab_size".into(), encoder.config.vocab_size.into());
    config.insert("dtype".into(), "float32".into());
    write_json(&out.join(CONFIG), &config)
}

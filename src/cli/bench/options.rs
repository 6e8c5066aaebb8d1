//! The options that choose a model and its batches, for `bench` and `tune`.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use wherefore::run::{Preparation, Prepared, Task};
use wherefore::tasks::conditional::{Conditional, LSTM};
use wherefore::tasks::direction::Direction;
use wherefore::{
    ConditionalSettings, Context, DirectionSettings, Document, Encoding, Error, ExtractionSettings, Input,
    ModelSettings, Result,
};

use super::inputs;
use crate::cli::{load, note};

const DEMO: &str = "demo";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Workload {
    /// A training step of the conditional model with the BiLSTM
    W1,
    /// The same with a pretrained encoder: by default ALBERT-base with random weights, and `--context attention`
    W2,
    /// A training step of the direction model: by default BERT-base with random weights
    W3,
    /// `predict` on all of a corpus's samples, from file to file, with a conditional model
    W4,
    /// A training step of the spans model: by default BERT-base with random weights
    W5,
    /// A training step of the pairs model, with the same default
    W6,
}

/// A model and its batches.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct Options {
    /// What to time [default: w1, or w2 with a pretrained --encoder]
    #[arg(long, value_enum, ignore_case = true)]
    pub workload: Option<Workload>,
    /// Where the batches come from, as for `train`
    #[arg(long, default_value = DEMO)]
    data: PathBuf,
    #[command(flatten)]
    encoding: Encoding,
    /// Samples in a step [default: as for `train`]
    #[arg(long, value_name = "N")]
    batch_size: Option<usize>,
    /// Split a batch into microbatches of at most N tokens [default: what fits in memory]
    #[arg(long, value_name = "N")]
    split_tokens: Option<usize>,
    /// Use the batches of `train conditional --share-clauses`
    #[arg(long)]
    share_clauses: bool,
    /// Give a pretrained encoder random weights, so that its config and tokenizer are enough
    #[arg(long)]
    seeded: bool,
    #[command(flatten)]
    pub model: ModelSettings,
}

impl Options {
    /// Fills in the workload's own defaults, and refuses what contradicts it.
    pub fn complete(&mut self) -> Result<()> {
        let (workload, pretrained) = (self.workload, self.model.encoder != LSTM);
        let refuse = |cause: &str| Err(Error::Settings(cause.into()));
        match workload {
            Some(Workload::W1) if pretrained => return refuse("w1 takes `--encoder lstm`"),
            Some(Workload::W2 | Workload::W3 | Workload::W5 | Workload::W6) if !pretrained => {
                let encoder = if workload == Some(Workload::W2) { inputs::ALBERT } else { inputs::BERT };
                note(&[format!("timing {encoder} with random weights; `--encoder` takes another")]);
                (self.model.encoder, self.seeded) = (encoder.into(), true);
            }
            Some(Workload::W4) if self.batch_size.or(self.split_tokens).is_some() => {
                return refuse("`--batch-size` and `--split-tokens` are for training steps, not w4");
            }
            _ => {}
        }
        // Without a workload, the model is the one that `train` would make of these options.
        if workload.is_some() {
            self.model.context.get_or_insert(Context::Attention);
        }
        Ok(())
    }

    pub fn documents(&self) -> Result<Vec<Document>> {
        load(&self.data, self.encoding)
    }

    pub fn conditional(&self, documents: &[Document]) -> Result<Prepared<Conditional>> {
        let mut settings = ConditionalSettings::default();
        (settings.model, settings.sampling.balanced_samples) = (self.model.clone(), Some(false));
        (settings.sampling.share_clauses, settings.sampling.fresh_samples) = (self.share_clauses, Some(false));
        (settings.training.batch_size, settings.training.split_tokens) = (self.batch_size, self.split_tokens);
        Conditional::prepare(documents, &settings, &mut self.preparation())
    }

    pub fn direction(&self) -> Result<Prepared<Direction>> {
        let relations = match self.data == Path::new(DEMO) {
            true => inputs::relations_of(&self.documents()?),
            false => wherefore::read_relations(&self.data, self.encoding)?,
        };
        let mut settings = DirectionSettings::new(&self.model.encoder);
        settings.max_length = self.model.max_length;
        (settings.training.batch_size, settings.training.split_tokens) = (self.batch_size, self.split_tokens);
        Direction::prepare(&relations, &settings, &mut self.preparation())
    }

    /// A run of `spans` or of `pairs`.
    pub fn extraction<T: Task<Settings = ExtractionSettings>>(&self) -> Result<Prepared<T>> {
        let (rows, notes) = T::Input::load(&self.data, self.encoding)?;
        note(&notes);
        let mut settings = ExtractionSettings::new(&self.model.encoder);
        settings.max_length = self.model.max_length;
        (settings.training.batch_size, settings.training.split_tokens) = (self.batch_size, self.split_tokens);
        // The baselines have one rate, and a second one takes no more time.
        settings.training.head_rate_multiplier = Some(1.0);
        T::prepare(&rows, &settings, &mut self.preparation())
    }

    fn preparation(&self) -> Preparation {
        let mut how = Preparation::default();
        (how.seeded, how.encoding) = (self.seeded, self.encoding);
        how
    }
}

//! What defines a conditional model, and its loss.

use serde::{Deserialize, Serialize};

use crate::backend::ops::{self, HeadShape};
use crate::data::Document;
use crate::models::Transformer;
use crate::{Error, Result};

const MOST_HIDDEN: usize = 1024;
const MOST_EMBEDDING: usize = 4096;
const MOST_CAUSES: usize = 256;
const MOST_CONTEXT_SLOTS: usize = 4096;

/// How the context reaches the classifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Context {
    /// Every context clause has a slot of its own in the classifier
    Concat,
    /// A BiLSTM reads the pair and then the context
    Bilstm,
    /// Each clause of the pair attends to the context
    Attention,
}

impl Context {
    pub const ALL: [Self; 3] = [Self::Concat, Self::Bilstm, Self::Attention];
}

/// Word vectors, read by a BiLSTM.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Words {
    pub vocabulary_size: usize,
    pub embedding_size: usize,
    pub frozen_embedding: bool,
}

impl Words {
    pub const PAPER: Self = Self { vocabulary_size: 1, embedding_size: 200, frozen_embedding: false };
}

/// What turns a clause into a vector.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "the model describes neither word vectors nor a pretrained encoder")]
pub enum ClauseEncoder {
    Words(Words),
    Pretrained(Transformer),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Config {
    #[serde(flatten)]
    pub encoder: ClauseEncoder,
    pub context: Context,
    pub mask: bool,
    pub aggregate: bool,
    /// Of one direction; a clause vector is twice as wide.
    pub hidden_size: usize,
    pub heads: usize,
    pub cause_slots: usize,
    /// Only `concat` has them.
    pub context_slots: usize,
    /// On the word vectors, or on a pretrained encoder's output.
    pub dropout: f64,
}

impl Config {
    /// The paper's full model with attention.
    pub const PAPER: Self = Self {
        context: Context::Attention,
        mask: true,
        aggregate: true,
        encoder: ClauseEncoder::Words(Words::PAPER),
        hidden_size: 100,
        heads: 1,
        cause_slots: 3,
        context_slots: 75,
        dropout: 0.2,
    };

    /// The twelve variants with these sizes.
    pub fn variants(&self) -> Vec<Self> {
        let parts = [(false, false), (true, false), (false, true), (true, true)];
        let with = |context| parts.map(|(mask, aggregate)| Self { context, mask, aggregate, ..self.clone() });
        Context::ALL.into_iter().flat_map(with).collect()
    }

    /// The variant's name in the paper's tables.
    pub fn variant_name(&self) -> String {
        let context = match self.context {
            Context::Concat => "CC",
            Context::Bilstm => "BL",
            Context::Attention => "SA",
        };
        let encoder = if let ClauseEncoder::Words(_) = self.encoder { "WE" } else { "AB" };
        format!("{encoder}-{context}{}{}", if self.mask { "+C" } else { "" }, if self.aggregate { "+P" } else { "" })
    }

    /// Adds slots until all of `documents` fit, within the limits.
    pub fn make_room_for(&mut self, documents: &[Document]) -> Result<()> {
        for document in documents {
            self.cause_slots = self.cause_slots.max(document.causes.len().min(MOST_CAUSES));
            self.context_slots = self.context_slots.max(document.context().count().min(MOST_CONTEXT_SLOTS));
            self.admit(document)?;
        }
        Ok(())
    }

    /// An error unless the document is valid and the model has slots for it.
    pub fn admit(&self, document: &Document) -> Result<()> {
        document.validate()?;
        self.lacks_slots(document.causes.len(), document.context().count())
            .map_or(Ok(()), |cause| Err(document.error(cause)))
    }

    /// What is wrong, if a sample has too many causes or context clauses.
    pub(crate) fn lacks_slots(&self, causes: usize, context: usize) -> Option<String> {
        if causes > self.cause_slots {
            return Some(format!("there are {causes} causes, but the model has slots for {}", self.cause_slots));
        }
        (self.context == Context::Concat && context > self.context_slots).then(|| {
            let (slots, fix) = (self.context_slots, "a model with `--context attention` takes any number");
            format!("there are {context} context clauses, but the model has slots for {slots}; {fix}")
        })
    }

    pub fn validate(&self) -> Result<()> {
        let words = match &self.encoder {
            ClauseEncoder::Words(words) => *words,
            ClauseEncoder::Pretrained(transformer) => transformer.encoder.validate().map(|()| Words::PAPER)?,
        };
        let sizes = [
            ("the hidden size", self.hidden_size, MOST_HIDDEN),
            ("the embedding size", words.embedding_size, MOST_EMBEDDING),
            ("the vocabulary's size", words.vocabulary_size, i32::MAX as usize),
            ("the number of heads", self.heads, 2 * MOST_HIDDEN),
            ("the number of cause slots", self.cause_slots, MOST_CAUSES),
            ("the number of context slots", self.context_slots, MOST_CONTEXT_SLOTS),
        ];
        let problem =
            if let Some((name, size, most)) = sizes.into_iter().find(|&(_, size, most)| size == 0 || size > most) {
                format!("{name} is {size}, but must be from 1 to {most}")
            } else if !(2 * self.hidden_size).is_multiple_of(self.heads) {
                format!("{} heads cannot split a clause vector of {} numbers evenly", self.heads, 2 * self.hidden_size)
            } else if !(0.0..1.0).contains(&self.dropout) {
                format!("the dropout rate is {}, but must be at least 0 and less than 1", self.dropout)
            } else {
                return Ok(());
            };
        Err(Error::Settings(problem))
    }

    pub(super) fn head_shape(&self) -> HeadShape {
        let context = match self.context {
            Context::Concat => ops::Context::Concat { slots: self.context_slots },
            Context::Bilstm => ops::Context::Encoded,
            Context::Attention => ops::Context::Attention { heads: self.heads },
        };
        HeadShape {
            width: 2 * self.hidden_size,
            cause_slots: self.cause_slots,
            context,
            mask: self.mask,
            aggregate: self.aggregate,
        }
    }
}

/// The loss is η(CE(P, y) + CE(Pᵒ, yᵒ)) + τLₘ. The optimizer adds γ‖θ‖².
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args), command(next_help_heading = "Loss"))]
pub struct Objective {
    /// Weight of the label's loss, the paper's eta
    #[cfg_attr(feature = "cli", arg(long, value_name = "X", default_value_t = Self::PAPER.label_weight))]
    pub label_weight: f64,
    /// Weight of the mask's loss, the paper's tau
    #[cfg_attr(feature = "cli", arg(long, value_name = "X", default_value_t = Self::PAPER.mask_weight))]
    pub mask_weight: f64,
    /// Drop the loss on the prediction without context
    #[cfg_attr(feature = "cli", arg(long = "no-without-context-loss", action = clap::ArgAction::SetFalse))]
    pub without_context_loss: bool,
    /// Add a loss on the prediction with context
    #[cfg_attr(feature = "cli", arg(long))]
    pub with_context_loss: bool,
}

impl Objective {
    pub const PAPER: Self =
        Self { label_weight: 0.1, mask_weight: 10.0, without_context_loss: true, with_context_loss: false };

    /// The paper divides each sample's mask loss by the length that it pads to, whatever the sample's own.
    pub(crate) const MASK_DIVISOR: f64 = 75.0;
}

impl Default for Objective {
    fn default() -> Self {
        Self::PAPER
    }
}

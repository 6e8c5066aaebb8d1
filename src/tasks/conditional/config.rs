//! What defines a conditional model, and its loss.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::data::Document;
use crate::engine::nn::{HeadContext, HeadShape, Sample, Transformer};
use crate::{Error, Result};

const MAX_HIDDEN: usize = 1024;
const MAX_EMBEDDING: usize = 4096;
const MAX_CAUSES: usize = 256;
const MAX_CONTEXT_SLOTS: usize = 4096;
const SHORTEST_WINDOW: usize = 16;

/// How the context reaches the classifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Context {
    /// Every context clause has a slot of its own in the classifier
    Concat,
    /// A BiLSTM reads the pair and then the context
    Bilstm,
    /// Each clause of the pair attends to the context
    Attention,
    /// A pretrained encoder reads the whole document at once, before that attention
    Joint,
}

impl Context {
    /// The paper's three kinds of context.
    pub const ALL: [Self; 3] = [Self::Concat, Self::Bilstm, Self::Attention];
}

/// Word vectors, read by a BiLSTM.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Words {
    /// The number of words.
    pub vocabulary_size: usize,
    /// The width of a word's vector.
    pub embedding_size: usize,
    /// Whether training leaves the vectors as they are.
    pub frozen_embedding: bool,
}

impl Words {
    /// The paper's width, with a vocabulary that is still to be filled in.
    pub const PAPER: Self = Self { vocabulary_size: 1, embedding_size: 200, frozen_embedding: false };
}

/// What turns a clause into a vector.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "the model describes neither word vectors nor a pretrained encoder")]
pub enum ClauseEncoder {
    /// A BiLSTM over word vectors.
    Words(Words),
    /// A pretrained transformer.
    Pretrained(Transformer),
}

/// A conditional model's parts and sizes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Config {
    /// What turns a clause into a vector.
    #[serde(flatten)]
    pub encoder: ClauseEncoder,
    /// How the context reaches the classifier.
    pub context: Context,
    /// Whether context clauses are masked.
    pub mask: bool,
    /// Whether the predictions with and without context are aggregated.
    pub aggregate: bool,
    /// The size of one direction of a BiLSTM. A clause's vector is twice as wide.
    pub hidden_size: usize,
    /// The heads of the attention over the context.
    pub heads: usize,
    /// The most causes that a sample can have. A joint model reads any number, and its classifiers take so many.
    pub cause_slots: usize,
    /// The most context clauses that `concat` takes.
    pub context_slots: usize,
    /// The dropout rate on the word vectors, or on a pretrained encoder's output.
    pub dropout: f64,
    /// The most tokens that `joint` reads of a document, if that is fewer than the encoder takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<usize>,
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
        window: None,
    };

    /// Its pretrained encoder, unless it reads words with a BiLSTM.
    pub fn transformer(&self) -> Option<&Transformer> {
        if let ClauseEncoder::Pretrained(transformer) = &self.encoder { Some(transformer) } else { None }
    }

    /// Whether the encoder reads each document as one sequence.
    pub fn is_joint(&self) -> bool {
        self.context == Context::Joint
    }

    /// The number of words, or of tokens, that the data may use.
    pub fn vocabulary_size(&self) -> usize {
        match &self.encoder {
            ClauseEncoder::Words(words) => words.vocabulary_size,
            ClauseEncoder::Pretrained(transformer) => transformer.encoder.vocab_size,
        }
    }

    /// The same with every dropout rate at zero.
    pub fn without_dropout(&self) -> Self {
        let encoder = self.transformer().map(|transformer| ClauseEncoder::Pretrained(transformer.without_dropout()));
        Self { encoder: encoder.unwrap_or(self.encoder.clone()), dropout: 0.0, ..self.clone() }
    }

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
            Context::Joint => "JT",
        };
        let encoder = if let ClauseEncoder::Words(_) = self.encoder { "WE" } else { "AB" };
        format!("{encoder}-{context}{}{}", if self.mask { "+C" } else { "" }, if self.aggregate { "+P" } else { "" })
    }

    /// Adds slots until all of `documents` fit, within the limits.
    pub fn make_room_for(&mut self, documents: &[Document]) -> Result<()> {
        for document in documents {
            self.cause_slots = self.cause_slots.max(document.causes.len().min(MAX_CAUSES));
            self.context_slots = self.context_slots.max(document.context().count().min(MAX_CONTEXT_SLOTS));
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
        if causes > self.cause_slots && !self.is_joint() {
            let (slots, fix) = (self.cause_slots, "a joint model takes any number");
            return Some(format!("there are {causes} causes, but the model has slots for {slots}; {fix}"));
        }
        (self.context == Context::Concat && context > self.context_slots).then(|| {
            let (slots, fix) = (self.context_slots, "a model with `--context attention` takes any number");
            format!("there are {context} context clauses, but the model has slots for {slots}; {fix}")
        })
    }

    /// Refuses sizes that are out of range or contradict each other.
    pub fn validate(&self) -> Result<()> {
        let joint = self.is_joint();
        match &self.encoder {
            ClauseEncoder::Words(_) if joint => {
                return Err(Error::Settings(
                    "`--context joint` needs a pretrained encoder: give one with `--encoder`".into(),
                ));
            }
            ClauseEncoder::Words(words) => {
                check_size("the embedding size", words.embedding_size, 1..=MAX_EMBEDDING)?;
                check_size("the vocabulary's size", words.vocabulary_size, 1..=i32::MAX as usize)?;
            }
            ClauseEncoder::Pretrained(Transformer { encoder, .. }) => {
                encoder.validate()?;
                let longest = encoder.longest_sequence();
                if joint || self.window.is_some() {
                    check_size("`--max-length`", self.window.unwrap_or(longest), SHORTEST_WINDOW..=longest)?;
                }
            }
        }
        self.validate_head()
    }

    /// Checks all but the encoder.
    pub fn validate_head(&self) -> Result<()> {
        check_size("the hidden size", self.hidden_size, 1..=MAX_HIDDEN)?;
        check_size("the number of heads", self.heads, 1..=2 * MAX_HIDDEN)?;
        check_size("the number of cause slots", self.cause_slots, 1..=MAX_CAUSES)?;
        check_size("the number of context slots", self.context_slots, 1..=MAX_CONTEXT_SLOTS)?;
        let problem = if !(2 * self.hidden_size).is_multiple_of(self.heads) {
            format!("{} heads cannot split a clause vector of {} numbers evenly", self.heads, 2 * self.hidden_size)
        } else if !(0.0..1.0).contains(&self.dropout) {
            format!("the dropout rate is {}, but must be at least 0 and less than 1", self.dropout)
        } else {
            return Ok(());
        };
        Err(Error::Settings(problem))
    }

    pub(crate) fn head_shape(&self) -> HeadShape {
        let context = match self.context {
            Context::Concat => HeadContext::Concat { slots: self.context_slots },
            Context::Bilstm => HeadContext::Encoded,
            Context::Attention | Context::Joint => HeadContext::Attention { heads: self.heads },
        };
        HeadShape {
            width: 2 * self.hidden_size,
            source_slots: self.cause_slots,
            context,
            mask: self.mask,
            aggregate: self.aggregate,
        }
    }
}

fn check_size(name: &str, size: usize, range: RangeInclusive<usize>) -> Result<()> {
    let problem = || format!("{name} is {size}, but must be from {} to {}", range.start(), range.end());
    if range.contains(&size) { Ok(()) } else { Err(Error::Settings(problem())) }
}

/// The loss is η(CE(P, y) + CE(Pᵒ, yᵒ)) + τLₘ. The optimizer adds γ‖θ‖².
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Objective {
    /// η, the weight of the label losses.
    pub label_weight: f64,
    /// τ, the weight of the mask loss.
    pub mask_weight: f64,
    /// Whether CE(Pᵒ, yᵒ) counts.
    pub without_context_loss: bool,
    /// Whether CE(Pᶜ, y) counts too.
    pub with_context_loss: bool,
}

impl Objective {
    /// The paper's loss.
    pub const PAPER: Self =
        Self { label_weight: 0.1, mask_weight: 10.0, without_context_loss: true, with_context_loss: false };

    /// The paper divides each sample's mask loss by the length that it pads to, whatever the sample's own.
    const MASK_DIVISOR: f64 = 75.0;

    /// The weights of one label and of one mask label, which make each loss a mean over a batch of these samples.
    pub(super) fn weights<'a>(&self, samples: impl Iterator<Item = &'a Sample> + Clone) -> [f32; 2] {
        let with_conditions = samples.clone().filter(|sample| sample.has_mask_labels != 0).count();
        let mask_weight = self.mask_weight / Self::MASK_DIVISOR / with_conditions.max(1) as f64;
        [(self.label_weight / samples.count() as f64) as f32, mask_weight as f32]
    }
}

impl Default for Objective {
    fn default() -> Self {
        Self::PAPER
    }
}

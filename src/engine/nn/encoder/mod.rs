//! The encoder of every [`Family`], with the tensors of transformers' `BertModel` or its like.

mod config;
mod family;
mod layer;
mod workspace;

pub use config::{EncoderConfig, Transformer};
pub use family::{ConfigKeys, Family, FamilySpec, HeadActivation, HeadSpec};
use layer::Layer;
pub use workspace::EncoderWorkspace;

use super::{AttentionTiles, Dropout, Embedding, EmbeddingBatch, LayerNorm, Layout, Linear, Span, require};
use crate::{Error, Result};

/// What a model adds to a checkpoint's encoder.
#[derive(Clone, Copy, Debug, Default)]
pub struct EncoderOptions<'a> {
    /// Keeps the embeddings and this many of the lowest layers fixed.
    pub freeze: Option<usize>,
    /// The name of one more layer on top, a `BertLayer`.
    pub extra_layer: Option<&'a str>,
    /// The dropout rate on the output.
    pub output_dropout: f64,
    /// Gives a vector for every token. Otherwise the last layer computes only each sequence's first.
    pub every_token: bool,
}

/// A transformer encoder, into which a pretrained checkpoint's tensors can be loaded.
#[derive(Clone, Debug)]
pub struct Encoder {
    config: EncoderConfig,
    /// It spans the tables of words, positions and any token types, and adds up a row of each.
    embedding: Embedding,
    embedding_norm: LayerNorm,
    embedding_projection: Option<Linear>,
    /// They are in the order that they run, so shared weights recur.
    layers: Vec<Layer>,
    /// How many layers are fixed, along with the embeddings.
    frozen: Option<usize>,
}

/// An [`Encoder`]'s share of a microbatch.
#[derive(Clone, Debug, Default)]
pub struct EncoderBatch {
    tokens: Vec<u32>,
    first_tokens: Vec<u32>,
    lookups: EmbeddingBatch,
    attention: AttentionTiles,
}

impl EncoderBatch {
    /// The sequences, in order.
    pub fn sequences(&self) -> &[Span] {
        self.attention.sequences()
    }
}

impl Encoder {
    /// Its tensors' names start with `prefix`. If any of it is frozen, so is every tensor that was added before it.
    pub fn new(layout: &mut Layout, prefix: &str, config: &EncoderConfig, options: EncoderOptions) -> Result<Self> {
        config.validate()?;
        let (frozen, rate) = (options.freeze.unwrap_or(0), options.output_dropout);
        require(frozen <= config.layers, || {
            format!("`--freeze` is {frozen}, but the encoder has {} layers", config.layers)
        })?;
        require((0.0..1.0).contains(&rate), || {
            format!("the output's dropout is {rate}, but must be from 0 to below 1")
        })?;
        let (spec, width, bound) = (config.family.spec(), config.embedding_size, config.initial_bound());
        let linears_before = layout.linears.len();
        let mut table =
            |name, rows| layout.add(format!("{prefix}embeddings.{name}_embeddings.weight"), &[rows, width], bound);
        let embedding = Embedding {
            table: table("word", config.vocab_size)?,
            rows: config.vocab_size + config.max_positions + config.type_vocab_size,
            lookups: 2 + usize::from(config.type_vocab_size > 0),
            dropout: Dropout::NONE,
            frozen: options.freeze.is_some(),
        };
        table("position", config.max_positions)?;
        if config.type_vocab_size > 0 {
            table("token_type", config.type_vocab_size)?;
        }
        let mut embedding_norm =
            LayerNorm::new(layout, &format!("{prefix}embeddings.LayerNorm"), width, config.layer_norm_eps)?;
        embedding_norm.after = Dropout { site: 1, ..Dropout::new(config.hidden_dropout) };
        let project = |name| Linear::new(layout, &format!("{prefix}{name}"), width, config.hidden_size, bound);
        let embedding_projection = spec.embedding_projection.map(project).transpose()?;

        let group_of = |layer: usize| layer * config.groups / config.layers;
        // A group that any trained layer uses is trained.
        let first_trained_group = options.freeze.map(group_of);
        let mut groups = Vec::new();
        for group in 0..=config.groups {
            if first_trained_group == Some(group) {
                layout.freeze();
            }
            let layer = |inner: usize| {
                let name = spec.layer.replace("{group}", &group.to_string()).replace("{inner}", &inner.to_string());
                Layer::new(layout, &format!("{prefix}{name}"), config, spec)
            };
            groups.push(
                (0..config.inner_layers).filter(|_| group < config.groups).map(layer).collect::<Result<Vec<_>>>()?,
            );
        }
        let mut layers: Vec<Layer> = (0..config.layers).flat_map(|layer| groups[group_of(layer)].clone()).collect();
        layers
            .extend(options.extra_layer.map(|name| Layer::new(layout, name, config, Family::Bert.spec())).transpose()?);
        layout.head_start = Some(layout.size());
        let weights = layout.linears[linears_before..].iter();
        layout.private_weights.extend(weights.map(|&(start, shape)| start..start + shape.outputs * shape.inputs));
        let count = layers.len();
        for (level, layer) in (1..).zip(&mut layers) {
            let last = level == count;
            layer.place(level, last && !options.every_token, if last { rate } else { 0.0 });
        }
        let frozen = options.freeze.map(|frozen| frozen * config.inner_layers);
        Ok(Self { config: config.clone(), embedding, embedding_norm, embedding_projection, layers, frozen })
    }

    /// About how many activations training keeps for each token.
    pub fn activations_per_token(&self) -> usize {
        // Two layers more stand for the backward pass's own buffers.
        (self.layers.len() - self.frozen.unwrap_or(0) + 2)
            * (8 * self.config.hidden_size + 2 * self.config.intermediate_size)
    }

    /// Checks and arranges consecutive `sequences` of `tokens`. `second_segments` is empty, or has for each sequence
    /// the tokens whose type is 1, which an encoder with fewer than two types ignores.
    pub fn batch(
        &self,
        tokens: Vec<u32>,
        sequences: Vec<Span>,
        second_segments: &[Span],
        training: bool,
    ) -> Result<EncoderBatch> {
        let EncoderConfig { vocab_size, max_positions, first_position, type_vocab_size, .. } = self.config;
        let longest = self.config.longest_sequence();
        if let Some(Span { len, .. }) = sequences.iter().find(|span| !(1..=longest).contains(&(span.len as usize))) {
            return Err(Error::Data(format!("a sequence has {len} tokens, but the encoder takes 1 to {longest}")));
        }
        if let Some(id) = tokens.iter().find(|&&id| id as usize >= vocab_size) {
            return Err(Error::Data(format!("the id {id} is outside the model's vocabulary of {vocab_size}")));
        }
        let attention = AttentionTiles::new(sequences)?;
        if attention.sequences().last().map_or(0, |last| last.elements(1).end) != tokens.len() {
            return Err(Error::Data("an encoder's sequences must cover its tokens".into()));
        }
        let mut lookups = Vec::with_capacity(self.embedding.lookups * tokens.len());
        for (index, sequence) in attention.sequences().iter().enumerate() {
            let second =
                second_segments.get(index).filter(|_| type_vocab_size > 1).map_or(0..0, |span| span.elements(1));
            for (position, at) in sequence.elements(1).enumerate() {
                let token_type = vocab_size + max_positions + usize::from(second.contains(&at));
                let rows = [tokens[at], (vocab_size + first_position + position) as u32, token_type as u32];
                lookups.extend_from_slice(&rows[..self.embedding.lookups]);
            }
        }
        let first_tokens = attention.sequences().iter().map(|sequence| sequence.start).collect();
        Ok(EncoderBatch { tokens, first_tokens, lookups: self.embedding.batch(lookups, training)?, attention })
    }
}

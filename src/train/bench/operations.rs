//! Times a transformer's heavy operations one at a time, on random numbers, and counts their arithmetic.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::Serialize;
use serde_json::{Value, json};

use super::Spread;
use crate::Result;
use crate::backend::ops::{AttentionBatch, AttentionGradients, Dropout, Then, attention_tiles};
use crate::backend::records::{Span, Step};
use crate::backend::{Backend, Buffer, Lists, ListsLayout};
use crate::models::Architecture;
use crate::nn::{EncoderConfig, Family, Layout, Linear, Parameters, SelfAttention};

#[derive(Clone, Debug, Serialize)]
pub struct Operation {
    pub name: &'static str,
    #[serde(flatten)]
    pub sizes: Value,
    pub ms: Spread,
}

/// The floating-point operations of a transformer's products over these sequences, forward and backward.
pub(super) fn training_flops(architecture: &Architecture, lengths: &[usize]) -> Option<f64> {
    let config = &architecture.transformer()?.encoder;
    let [width, inner, sequences] =
        [config.hidden_size, config.intermediate_size, lengths.len()].map(|size| size as f64);
    let [tokens, pairs] = [1, 2].map(|power| lengths.iter().map(|&len| (len as f64).powi(power)).sum::<f64>());
    let whole_layers =
        (config.layers * config.inner_layers - usize::from(matches!(architecture, Architecture::Direction(_)))) as f64;
    let (keys_and_values, others) = (2.0 * width * width, 2.0 * width * (width + inner));
    let mapping = if config.family == Family::Albert { config.embedding_size as f64 * width } else { 0.0 };
    let whole = tokens * (keys_and_values + others) + 2.0 * pairs * width;
    let last = tokens * (keys_and_values + 2.0 * width) + sequences * others;
    Some(6.0 * (tokens * mapping + whole_layers * whole + last))
}

pub(super) fn time<B: Backend<Real = f32>>(
    backend: &B,
    config: &EncoderConfig,
    lengths: &[usize],
    steps: usize,
    repeats: usize,
) -> Result<Vec<Operation>> {
    let (rows, width, inner) = (lengths.iter().sum::<usize>(), config.hidden_size, config.intermediate_size);
    let starts = lengths.iter().scan(0, |end, &len| Some(std::mem::replace(end, *end + len)));
    let spans: Vec<_> =
        starts.zip(lengths).map(|(start, &len)| Span { start: start as u32, len: len as u32 }).collect();
    let (tiles, mut layout) = (attention_tiles(&spans), ListsLayout::default());
    let ids =
        (layout.add::<u32>(rows), layout.add::<Span>(spans.len()), layout.add(tiles.len()), layout.add::<Step>(1));
    let mut lists = Lists::new(backend, &layout)?;
    lists.set(ids.0, &vec![0; rows])?;
    lists.set(ids.1, &spans)?;
    lists.set(ids.2, &tiles)?;
    lists.set(ids.3, &[Step::default()])?;
    lists.upload()?;

    let mut random = ChaCha8Rng::seed_from_u64(0);
    let numbers: Vec<f32> = (0..rows * inner.max(3 * width)).map(|_| random.random_range(-1.0..1.0)).collect();
    let matrix = || backend.operands(numbers.len()).and_then(|mut matrix| matrix.write(&numbers).map(|()| matrix));
    let (first, second, mut third, mut fourth, done) = (matrix()?, matrix()?, matrix()?, matrix()?, backend.zeros(1)?);
    let mut operations = Vec::new();
    let mut time = |name, sizes: &Value, operation: &mut dyn FnMut() -> Result<()>| {
        let mut recording = None;
        let ms = Spread::time(repeats, steps, || {
            backend.replay(&mut recording, || (0..steps).try_for_each(|_| operation()))?;
            done.read(0..1).map(drop)
        })?;
        operations.push(Operation { name, sizes: sizes.clone(), ms });
        Result::<_>::Ok(())
    };

    // The projections, the attention's output, and the feed-forward block's two.
    for (place, (inputs, outputs)) in
        [(width, 3 * width), (width, width), (width, inner), (inner, width)].into_iter().enumerate()
    {
        let (mut layout, sizes, rows) =
            (Layout::default(), json!({"rows": rows, "inputs": inputs, "outputs": outputs}), lists.get(ids.0));
        let linear = Linear::new(&mut layout, &["linear"], outputs, inputs, config.initial_bound())?;
        let (parameters, mut gradients) =
            (&Parameters::new(backend, &layout, &layout.random(0))?, backend.zeros(layout.size())?);
        time("linear", &sizes, &mut || linear.forward(backend, parameters, rows, &first, &mut third))?;
        if place == 2 {
            let activation = config.activation;
            time("linear_gelu", &sizes, &mut || {
                linear.forward_activated(backend, parameters, rows, &first, activation, &mut third, Some(&mut fourth))
            })?;
        }
        let mut backward = |then: Then<B>| linear.backward_input(backend, parameters, rows, &first, then, &mut third);
        time("linear_backward_input", &sizes, &mut || backward(Then::Nothing))?;
        match place {
            0 | 2 => time("linear_backward_input_plus", &sizes, &mut || backward(Then::Plus(&second)))?,
            3 => time("linear_backward_input_times", &sizes, &mut || backward(Then::Times(&second)))?,
            _ => {}
        }
        time("linear_backward_weights", &sizes, &mut || {
            linear.backward_weights(backend, rows, &first, &second, &mut gradients, false)
        })?;
    }

    let (heads, head_size, rate) = (config.heads, config.head_size(), config.attention_dropout);
    let batch = AttentionBatch {
        sequences: lists.get(ids.1),
        tiles: lists.get(ids.2),
        step: lists.get(ids.3),
        dropout: Dropout::new(rate),
    };
    let (attention, mut normalisers) = (SelfAttention { heads, head_size }, backend.values(rows * heads)?);
    time(
        "attention",
        &json!({"lengths": lengths, "heads": heads, "head_size": head_size, "dropout": rate}),
        &mut || {
            attention.forward(backend, &batch, &first, None, &mut third, &mut normalisers)?;
            let gradients = AttentionGradients {
                output: &third,
                normalisers: &normalisers,
                output_gradient: &second,
                projection_gradients: &mut fourth,
                first_query_gradients: None,
            };
            attention.backward(backend, &batch, &first, None, gradients)
        },
    )?;
    Ok(operations)
}

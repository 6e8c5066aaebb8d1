//! Tries a GPU's kernels against the CPU before their first use, so that no number from them is silently wrong.

use super::{Backprop, Batcher, Config, Model, Objective};
use crate::backend::{Backend, Cpu, Precision};
use crate::data::Encoded;
use crate::files::{cache_folder, sha256, write_atomically};
use crate::nn::gradcheck::distance_and_norm;
use crate::{Error, Result};

const VOCABULARY_SIZE: usize = 5;
const LONGEST_CLAUSE: usize = 5;

/// Runs one small batch both ways through a model with the same layer sizes, and so the same kernels. A pass is
/// remembered in the cache, for this GPU, driver, compiler and source.
pub fn self_check<B: Backend<Real = f32>>(backend: &B, config: &Config) -> Result<()> {
    let Some(fingerprint) = backend.fingerprint() else { return Ok(()) };
    let config = Config { vocabulary_size: VOCABULARY_SIZE, ..*config };
    let name = format!("{}.checked", &sha256(format!("{fingerprint} {config:?}").as_bytes())[..32]);
    let marker = cache_folder().map(|cache| cache.join("kernels").join(name));
    if marker.as_ref().is_some_and(|marker| marker.exists()) {
        return Ok(());
    }

    let shapes = [(1, 4), (2, 0), (3, 2), (1, 3)]
        .map(|(causes, context)| (config.cause_slots.min(causes), config.context_slots.min(context)));
    let data = Encoded::random(0, &shapes, VOCABULARY_SIZE, LONGEST_CLAUSE);
    let batch = Batcher::new(&config).for_training(&data, &[0, 1, 2, 3])?;
    let cpu = Cpu::<f32>::new(None, backend.precision())?;
    let reference = Model::new(&cpu, &config, |layout| Ok(layout.random(0)))?;
    let (_, expected) = Backprop::once(&cpu, &reference, Objective::PAPER, &batch)?;
    let model = Model::new(backend, &config, |layout| Ok(layout.random(0)))?;
    let (_, found) = Backprop::once(backend, &model, Objective::PAPER, &batch)?;

    // Far above rounding, which must never refuse a sound GPU, and far below the error of a misplaced operand.
    let tolerance = if backend.precision() == Precision::Bf16 { 0.1 } else { 1e-3 };
    let floor = 1e-6 * distance_and_norm(&found, &expected).1;
    for tensor in model.layout().trainable_tensors() {
        let (distance, norm) = distance_and_norm(&found[tensor.range()], &expected[tensor.range()]);
        if distance.is_nan() || distance > tolerance * norm + floor {
            return Err(Error::Device(format!(
                "the {} kernels disagree with the CPU on {}: the gradient of {} is off by {:.1e} of its size. Please report \
                 this with the output of `wherefore doctor`, and meanwhile try `--precision f32` or `--device cpu`",
                backend.precision(),
                backend.name(),
                tensor.name,
                distance / norm,
            )));
        }
    }
    if let Some(marker) = marker {
        // A cache that cannot be written costs only the time to check again.
        let _ = write_atomically(&marker, |_| Ok(()));
    }
    Ok(())
}

//! Finite differences through a whole model, with dropout on.

use super::{Backprop, Batcher, Config, Model, Objective};
use crate::Result;
use crate::backend::{Backend, Real};
use crate::data::Encoded;
use crate::nn::gradcheck::{Method, TensorCheck, check};

impl Config {
    /// Small enough to move every parameter in turn, with sizes that are no multiple of any tile.
    pub const TINY: Self =
        Self { vocabulary_size: 5, embedding_size: 5, hidden_size: 3, heads: 2, context_slots: 4, ..Self::PAPER };
}

/// Every term is on, and the weights make them about equal.
const OBJECTIVE: Objective =
    Objective { label_weight: 1.0, mask_weight: 30.0, without_context_loss: true, with_context_loss: true };
/// Causes and context clauses, which between them fill every slot of [`Config::TINY`].
const SHAPES: [(usize, usize); 4] = [(3, 4), (1, 2), (2, 0), (1, 1)];

/// Compares the gradients that `subject` computes with differences of the loss that `measurer` computes.
pub fn check_gradients<S: Backend, M: Backend>(
    subject: &S,
    measurer: &M,
    config: &Config,
    method: Method,
) -> Result<Vec<TensorCheck>> {
    let data = Encoded::random(1, &SHAPES, config.vocabulary_size, 4);
    let batch = Batcher::new(config).for_training(&data, &[0, 1, 2, 3])?;
    // Larger than at the start of training, so that the nonlinearities count.
    let model = Model::new(subject, config, |layout| {
        let mut values = layout.random::<S::Real>(1);
        for tensor in layout.tensors() {
            values[tensor.range()].iter_mut().for_each(|value| *value *= S::Real::of(tensor.bound.recip()));
        }
        Ok(values)
    })?;
    let parameters: Vec<f64> = model.read_parameters()?.into_iter().map(Real::widen).collect();
    let (_, gradients) = Backprop::once(subject, &model, OBJECTIVE, &batch)?;
    check(model.layout().trainable_tensors(), &parameters, &gradients, method, |moved| {
        let moved = Model::new(measurer, config, |_| Ok(moved.iter().copied().map(M::Real::of).collect()))?;
        Ok(Backprop::once(measurer, &moved, OBJECTIVE, &batch)?.0)
    })
}

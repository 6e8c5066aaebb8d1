//! A model's parameters are one flat buffer, and its gradients another with the same layout.

use std::ops::Range;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::backend::ops::At;
use crate::backend::records::{NOWHERE, Target};
use crate::backend::{Backend, Real};
use crate::{Error, Result};

/// A model's parameters on a device.
pub struct Parameters<B: Backend> {
    pub values: B::Values,
    /// The same layout in the operands' precision; `None` when that is `f32`, where products read `values` itself. The
    /// optimizer keeps it current.
    pub rounded: Option<B::Operands>,
}

/// One tensor, named, shaped and ordered as PyTorch has it.
#[derive(Clone, Debug)]
pub struct Tensor {
    pub name: String,
    pub shape: Vec<usize>,
    pub start: usize,
    /// It starts out uniform between minus this and this.
    pub bound: f64,
}

impl Tensor {
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.shape.iter().product::<usize>()
    }

    pub fn at<T>(&self, buffer: T) -> At<T> {
        At { buffer, start: self.start }
    }

    /// The index in the flat buffer of one of its elements.
    pub fn index(&self, element: usize) -> u32 {
        (self.start + element) as u32
    }

    /// For partial sums that have this tensor's own order.
    pub fn targets(&self) -> impl Iterator<Item = Target> + use<> {
        self.range().map(|index| Target { plus: index as u32, minus: NOWHERE })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Layout {
    tensors: Vec<Tensor>,
    size: usize,
    frozen: usize,
}

impl Layout {
    /// Each tensor starts at a multiple of 8, which is a 16-byte boundary in bf16 too; the gaps hold zeros.
    pub fn add(&mut self, name: impl Into<String>, shape: &[usize], bound: f64) -> Result<Tensor> {
        let tensor = Tensor { name: name.into(), shape: shape.to_vec(), start: self.size, bound };
        let end = shape
            .iter()
            .try_fold(1usize, |len, &size| len.checked_mul(size))
            .and_then(|len| len.checked_add(self.size));
        let Some(end) = end.filter(|&end| end < i32::MAX as usize) else {
            return Err(Error::Settings(format!(
                "with {} of shape {shape:?}, the model has over 2³¹ parameters",
                tensor.name
            )));
        };
        self.size = end.next_multiple_of(8);
        self.tensors.push(tensor.clone());
        Ok(tensor)
    }

    /// A weight and a bias that start as those of `torch.nn.Linear` do.
    pub fn add_linear(&mut self, name: &str, outputs: usize, inputs: usize) -> Result<[Tensor; 2]> {
        let bound = (inputs as f64).sqrt().recip();
        Ok([
            self.add(format!("{name}.weight"), &[outputs, inputs], bound)?,
            self.add(format!("{name}.bias"), &[outputs], bound)?,
        ])
    }

    /// Keeps the tensors added so far out of training.
    pub fn freeze(&mut self) {
        self.frozen = self.size;
    }

    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    pub fn trainable_tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.tensors.iter().filter(|tensor| tensor.start >= self.frozen)
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn trainable(&self) -> Range<usize> {
        self.frozen..self.size
    }

    /// Initial values, which are the same numbers on every backend.
    pub fn random<F: Real>(&self, seed: u64) -> Vec<F> {
        let mut values = vec![F::zero(); self.size];
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        // Clear of the streams that the data draws from the same seed.
        random.set_stream(u64::MAX);
        for tensor in &self.tensors {
            let bound = tensor.bound as f32;
            values[tensor.range()].fill_with(|| F::of(((2.0 * random.random::<f32>() - 1.0) * bound).into()));
        }
        values
    }
}

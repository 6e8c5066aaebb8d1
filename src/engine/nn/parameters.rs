//! A model's parameters are one flat buffer, and its gradients another with the same layout.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{BiLstm, Dropout, padded, require};
use crate::engine::backend::ops::{At, Pack, WeightShape};
use crate::engine::backend::records::{NOWHERE, Target};
use crate::engine::backend::{Backend, Buffer, Cpu, Fill, Real};
use crate::{Error, Result};

/// The encoder numbers its own dropout sites, which are all below this.
const FIRST_DROPOUT_SITE: u32 = 1 << 16;

/// One tensor of parameters, named, shaped and ordered as PyTorch has it.
#[derive(Clone, Debug, Default)]
pub struct Tensor {
    /// Its name in a safetensors file.
    pub name: String,
    /// Its sizes, the outermost first.
    pub shape: Vec<usize>,
    /// The index of its first element in the flat buffer.
    pub start: usize,
    /// The mean of its initial values.
    pub centre: f64,
    /// Its initial values are uniform within this of `centre`.
    pub bound: f64,
    /// Whether a backward pass overwrites its gradient, which therefore need not be zero beforehand.
    pub replaced: bool,
}

impl Tensor {
    /// A tensor that is not yet in a layout.
    pub fn new(name: impl Into<String>, shape: &[usize], bound: f64) -> Self {
        Self { name: name.into(), shape: shape.to_vec(), bound, ..Self::default() }
    }

    /// Its elements in the flat buffer.
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.shape.iter().product::<usize>()
    }

    pub(super) fn at<T>(&self, buffer: T) -> At<T> {
        At { buffer, start: self.start }
    }

    /// The index in the flat buffer of one of its elements.
    pub(crate) fn index(&self, element: usize) -> u32 {
        (self.start + element) as u32
    }

    /// The targets of partial sums that have this tensor's own order.
    pub(super) fn targets(&self) -> impl Iterator<Item = Target> + use<> {
        self.range().map(|index| Target { plus: index as u32, minus: NOWHERE })
    }

    /// The targets of partial sums for class 1's half of a tensor with two classes. Class 0 gets their negatives.
    pub(super) fn class_targets(&self) -> impl Iterator<Item = Target> + use<> {
        let (start, half) = (self.index(0), self.range().len() as u32 / 2);
        (start..start + half).map(move |index| Target { plus: index + half, minus: index })
    }
}

/// A module's tensors, each with its place in one flat buffer. Layers add theirs as they are made.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    tensors: Vec<Tensor>,
    size: usize,
    frozen: usize,
    /// Where the last transformer ends, if there is one.
    pub(super) head_start: Option<usize>,
    dropouts: u32,
    /// Their weights have a packed copy.
    pub(super) lstms: Vec<BiLstm>,
    /// Where each linear layer's weight starts, and its shape.
    pub(super) linears: Vec<(usize, WeightShape)>,
    /// Those of the weights that nothing but their GEMMs can read.
    pub(super) private_weights: Vec<Range<usize>>,
}

impl Layout {
    /// Adds a tensor that starts within `bound` of zero.
    pub fn add(&mut self, name: impl Into<String>, shape: &[usize], bound: f64) -> Result<Tensor> {
        self.place(Tensor::new(name, shape, bound))
    }

    /// Adds a tensor. Each starts at a multiple of 8, which is a 16-byte boundary in bf16 too; the gaps hold zeros.
    pub fn place(&mut self, tensor: Tensor) -> Result<Tensor> {
        let tensor @ Tensor { name, shape, .. } = &Tensor { start: self.size, ..tensor };
        require(self.tensor(name).is_none(), || format!("two tensors are called {name}"))?;
        require(!shape.is_empty() && !shape.contains(&0), || format!("{name} of shape {shape:?} is empty"))?;
        // A GEMM sees a weight whose number of rows is padded to a multiple of 8.
        let rows = if tensor.replaced { shape[0].checked_next_multiple_of(8) } else { Some(shape[0]) };
        let len = rows.and_then(|rows| shape[1..].iter().try_fold(rows, |len, &size| len.checked_mul(size)));
        let Some(end) = len.and_then(|len| len.checked_add(self.size)).filter(|&end| end < i32::MAX as usize) else {
            return Err(Error::Settings(format!("with {name} of shape {shape:?}, the model has over 2³¹ parameters")));
        };
        self.size = padded(end);
        self.tensors.push(tensor.clone());
        Ok(tensor.clone())
    }

    /// Adds a weight and a bias that start as those of `torch.nn.Linear` do.
    pub(super) fn add_linear(&mut self, name: &str, outputs: usize, inputs: usize) -> Result<[Tensor; 2]> {
        let bound = (inputs as f64).sqrt().recip();
        Ok([
            self.add(format!("{name}.weight"), &[outputs, inputs], bound)?,
            self.add(format!("{name}.bias"), &[outputs], bound)?,
        ])
    }

    /// A dropout of tokens' rows whose mask is independent of every other in the module.
    pub fn dropout(&mut self, rate: f64) -> Result<Dropout> {
        require((0.0..1.0).contains(&rate), || {
            format!("a dropout rate is {rate}, but must be at least 0 and below 1")
        })?;
        self.dropouts += 1;
        Ok(Dropout { site: FIRST_DROPOUT_SITE + self.dropouts, ..Dropout::new(rate) })
    }

    /// Keeps the tensors added so far out of training.
    pub fn freeze(&mut self) {
        self.frozen = self.size;
    }

    /// All the tensors, in order.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The tensor of this name.
    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.tensors.iter().find(|tensor| tensor.name == name)
    }

    /// The tensors that are not frozen.
    pub fn trainable_tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.tensors.iter().filter(|tensor| tensor.start >= self.frozen)
    }

    /// Whether a tensor is part of the head: all that comes after a transformer.
    pub(crate) fn is_in_head(&self, tensor: &Tensor) -> bool {
        self.head_start.is_some_and(|start| tensor.start >= start)
    }

    /// How many gradients a backward pass overwrites, with those of the rows that pad them.
    pub fn replaced_len(&self) -> usize {
        let replaced = self.trainable_tensors().filter(|tensor| tensor.replaced);
        replaced.map(|tensor| padded(tensor.shape[0]) * tensor.shape[1..].iter().product::<usize>()).sum()
    }

    /// The length of the flat buffer.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The range of the flat buffer that is not frozen.
    pub fn trainable(&self) -> Range<usize> {
        self.frozen..self.size
    }

    /// The same layout, with every tensor starting within `bound` of its centre.
    pub fn with_bound(&self, bound: f64) -> Self {
        Self { tensors: self.tensors.iter().map(|tensor| Tensor { bound, ..tensor.clone() }).collect(), ..self.clone() }
    }

    /// Writes every tensor's initial values, which are the same numbers on every backend.
    pub fn seeded<F: Real>(&self, seed: u64) -> impl Fill<F> + use<F> {
        let layout = self.clone();
        move |values: &mut [F]| {
            (0..)
                .zip(&layout.tensors)
                .for_each(|(index, tensor)| layout.draw(index, seed, &mut values[tensor.range()]));
            Ok(())
        }
    }

    /// Writes the initial values of the tensor at `index`.
    pub fn draw<F: Real>(&self, index: usize, seed: u64, values: &mut [F]) {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        // The data and the dropout draw other streams from the same seed.
        random.set_stream((2 << 32) + index as u64);
        let (centre, bound) = (self.tensors[index].centre as f32, self.tensors[index].bound as f32);
        values.fill_with(|| F::of((centre + (2.0 * random.random::<f32>() - 1.0) * bound).into()));
    }
}

/// A module's parameters on a device, with the copies of them that GEMMs read.
pub struct Parameters<B: Backend> {
    /// The flat buffer. Change it only through [`write`](Self::write), which keeps the copies current.
    /// In a [`Runner`](crate::engine::Runner) on the CPU, it has zeros for an encoder's linear weights.
    pub values: B::Fp32Buffer,
    /// The same layout in bf16, where linear layers compute in that.
    pub(crate) bf16_copy: Option<B::ComputeBuffer>,
    /// The linear layers' weights, if they have been packed to predict.
    pub(super) packed_linears: Option<B::PackedWeights>,
    /// The BiLSTMs' weights, in the backend's order and precision.
    packed: B::ComputeBuffer,
    /// Where each BiLSTM starts in `packed`.
    packed_starts: Vec<usize>,
    /// For each number of `packed`, the parameter that it is.
    sources: B::Indices,
    id: u64,
}

impl<B: Backend> Parameters<B> {
    /// Allocates them, and has `fill` write their values.
    pub fn filled(backend: &B, layout: &Layout, fill: impl Fill<B::Real>) -> Result<Self> {
        let mut bf16_copy = Self::bf16_buffer(backend, layout)?;
        let values = backend.filled(layout.size, |values: &mut [B::Real]| {
            fill(values)?;
            bf16_copy.as_mut().map_or(Ok(()), |copy| copy.write(values))
        })?;
        Self::new(backend, layout, values, bf16_copy, None)
    }

    fn bf16_buffer(backend: &B, layout: &Layout) -> Result<Option<B::ComputeBuffer>> {
        let is_needed = layout.tensors.iter().any(|tensor| tensor.replaced) && backend.needs_bf16_copy();
        is_needed.then(|| backend.compute_buffer(layout.size)).transpose()
    }

    fn new(
        backend: &B,
        layout: &Layout,
        values: B::Fp32Buffer,
        bf16_copy: Option<B::ComputeBuffer>,
        packed_linears: Option<B::PackedWeights>,
    ) -> Result<Self> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let (mut sources, mut packed_starts) = (Vec::new(), Vec::new());
        for lstm in &layout.lstms {
            packed_starts.push(sources.len());
            sources.extend(backend.lstm_weights(lstm.shape).into_iter().map(|place| lstm.index(place)));
        }
        let (packed, sources) = (backend.compute_buffer(sources.len())?, backend.table(&sources)?);
        let mut parameters =
            Self { values, bf16_copy, packed_linears, packed, packed_starts, sources, id: MADE.fetch_add(1, Relaxed) };
        parameters.repack(backend).map(|()| parameters)
    }

    /// Overwrites them all.
    pub fn write(&mut self, backend: &B, values: &[B::Real]) -> Result<()> {
        let (given, size) = (values.len(), self.values.capacity());
        require(given == size, || format!("there are {size} parameters, but {given} values for them"))?;
        self.values.write(values)?;
        self.bf16_copy.as_mut().map_or(Ok(()), |copy| copy.write(values))?;
        self.repack(backend)
    }

    /// A number that no other parameters in this process have.
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(super) fn packed(&self, lstm: usize) -> At<&B::ComputeBuffer> {
        At { buffer: &self.packed, start: self.packed_starts[lstm] }
    }

    /// Must follow every change to `values`.
    pub(crate) fn repack(&mut self, backend: &B) -> Result<()> {
        let Self { values: parameters, packed, sources, .. } = self;
        if sources.capacity() == 0 {
            Ok(())
        } else {
            backend.pack(Pack { len: sources.capacity(), sources, parameters, packed })
        }
    }
}

impl Parameters<Cpu<f32>> {
    /// Parameters that never change, whose linear weights are packed as they are read.
    pub(crate) fn packed_to_predict(
        cpu: &Cpu<f32>,
        layout: &Layout,
        read: impl Fn(usize, &mut [f32]) -> Result<()> + Sync,
    ) -> Result<Self> {
        let (values, packed_linears) =
            cpu.read_and_pack(layout.size, &layout.linears, &layout.private_weights, read)?;
        let mut bf16_copy = Self::bf16_buffer(cpu, layout)?;
        bf16_copy.as_mut().map_or(Ok(()), |copy| copy.write(&values))?;
        Self::new(cpu, layout, values, bf16_copy, packed_linears)
    }
}

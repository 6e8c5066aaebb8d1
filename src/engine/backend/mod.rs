//! The fused operations that layers are made of, once for CUDA and once for the CPU.
//!
//! A batch's sizes live in [`List`]s on the device, never in an operation's arguments, so that one graph of a step
//! serves every batch.

mod average;
pub mod cpu;
pub mod cuda;
mod device;
mod head;
mod lists;
mod lstm;
mod matmul;
mod operation;
pub mod ops;
mod optimizer;
mod real;
pub mod records;
mod rows;
mod self_attention;
mod work;

use std::ops::Range;

pub use cpu::Cpu;
pub use cuda::Cuda;
pub use device::{Device, DeviceChoice, DeviceOptions, Precision};
pub use lists::{List, ListId, Lists, ListsLayout};
pub use operation::{Arguments, Input, Operation, Output};
pub use real::Real;
pub use work::{Timed, Work};

use crate::Result;
pub use crate::on_device;

/// An array on a device. Its contents are undefined until written.
pub trait Buffer<T>: Send {
    /// The number of elements.
    fn capacity(&self) -> usize;
    /// Overwrites the start of the buffer, after the operations issued so far.
    fn write(&mut self, from: &[T]) -> Result<()>;
    /// Waits for the operations issued so far, and copies a range to the host.
    fn read(&self, range: Range<usize>) -> Result<Vec<T>>;
}

/// Writes a new buffer's contents over zeros.
pub trait Fill<T>: FnOnce(&mut [T]) -> Result<()> {}

impl<T, Function: FnOnce(&mut [T]) -> Result<()>> Fill<T> for Function {}

/// What a graph is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A training step, whose kernels may be tuned in any way.
    Training,
    /// Predictions, which must not depend on the size of the batch, or on how the device has been tuned.
    Inference,
}

/// A device that holds buffers and runs operations on them, in the order they are issued. Each operation's argument
/// in [`ops`] says what it computes; a model reaches them through the layers of [`nn`](super::nn).
#[allow(missing_docs, reason = "an operation is described with its argument")]
pub trait Backend: Sized + Send + 'static {
    /// `f32`, or `f64` for finite differences.
    type Real: Real;
    /// Numbers in full precision, such as parameters, gradients and sums. On `Cpu<f64>` they are `f64`.
    type Fp32Buffer: Buffer<Self::Real>;
    /// Numbers that feed GEMMs, stored in the backend's [`Precision`].
    type ComputeBuffer: Buffer<Self::Real>;
    /// Lists and tables of indexes.
    type Indices: Buffer<u32>;
    /// Linear layers' weights in the order and type that fprop reads them in, where that differs from a plain matrix.
    type PackedWeights: Send + Sync;
    /// Launches that have been captured, and can be replayed.
    type Graph: Send;

    /// How many partial sums pooling and the head split a batch into.
    const PARTIALS: usize;
    /// Whether a BiLSTM's backward pass needs a copy of the hidden vectors, rather than reading the output.
    const KEEPS_LSTM_STATES: bool = true;
    /// Whether reading or writing a buffer is no more than a copy in the host's memory.
    const ON_HOST: bool = false;

    /// The device's name.
    fn name(&self) -> String;
    /// The precision of its GEMMs' operands.
    fn precision(&self) -> Precision;
    /// Whether linear layers read a copy of the parameters that is rounded to bf16.
    fn needs_bf16_copy(&self) -> bool {
        self.precision() == Precision::Bf16
    }
    /// The bytes in one number of a compute buffer.
    fn operand_bytes(&self) -> usize;
    /// Names the hardware, compiler and kernels, if they must be checked against the CPU before they are trusted.
    fn fingerprint(&self) -> Option<String>;
    /// Takes the kernel configurations that a run `recorded`, or else the device's own, and spells them for a run to
    /// record. A device that has none to choose among gives `None`.
    fn use_tuning(&self, _recorded: Option<&str>) -> Result<Option<String>> {
        Ok(None)
    }
    /// Whether those configurations were chosen for the sizes of the last training step.
    fn is_tuned(&self) -> Option<bool> {
        None
    }
    /// The most device memory held at once, where that is not the host's.
    fn peak_bytes(&self) -> Option<usize>;
    /// How much more memory a batch may take, once `reserved` bytes have been allocated too.
    fn spare_bytes(&self, reserved: usize) -> Result<usize>;

    /// A buffer in full precision, whose contents are undefined.
    fn fp32_buffer(&self, len: usize) -> Result<Self::Fp32Buffer>;
    /// A buffer of zeros in full precision.
    fn zeros(&self, len: usize) -> Result<Self::Fp32Buffer>;
    /// A buffer in full precision, whose contents `fill` writes.
    fn filled(&self, len: usize, fill: impl Fill<Self::Real>) -> Result<Self::Fp32Buffer> {
        let (mut buffer, mut values) = (self.fp32_buffer(len)?, vec![Self::Real::default(); len]);
        fill(&mut values)?;
        buffer.write(&values).map(|()| buffer)
    }
    /// A buffer in the precision of the GEMMs, whose contents are undefined.
    fn compute_buffer(&self, len: usize) -> Result<Self::ComputeBuffer>;
    /// A buffer that holds `indices`, which never change.
    fn table(&self, indices: &[u32]) -> Result<Self::Indices>;
    /// A buffer whose writes go through pinned memory, and so do not wait for the device.
    fn upload_buffer(&self, len: usize) -> Result<Self::Indices>;
    /// Copies one buffer to another of the same length.
    fn copy(&self, from: &Self::Fp32Buffer, to: &mut Self::Fp32Buffer) -> Result<()>;

    /// Runs the operations that `issue` issues, which must be the same, on the same buffers, for as long as
    /// `graph` is kept: a backend may replay them without calling it again.
    fn replay(
        &self,
        graph: &mut Option<Self::Graph>,
        purpose: Purpose,
        issue: impl FnOnce() -> Result<()>,
    ) -> Result<()>;

    /// Calls `issue` and then `read`, whose reads wait only for the operations that came before. So the host can take in one
    /// microbatch's outputs while the device runs the next. `issue` must leave those buffers alone.
    fn overlap<T>(&self, issue: impl FnOnce() -> Result<()>, read: impl FnOnce() -> Result<T>) -> Result<T> {
        issue().and_then(|()| read())
    }

    /// Times, `repeats` times over, each operation that `step` runs through [`Self::replay`]. What the step computes is
    /// then meaningless.
    fn profile(&self, repeats: usize, step: impl FnMut() -> Result<()>) -> Result<Vec<Timed>>;

    /// The order in which a BiLSTM's weights are packed. Its length is a multiple of 8.
    fn lstm_weights(&self, shape: ops::LstmShape) -> Vec<ops::LstmPlace>;
    /// How a BiLSTM's gradients are summed, for batches of up to `rows` rows.
    fn lstm_sums(&self, shape: ops::LstmShape, rows: usize) -> Vec<ops::LstmSums>;

    fn embed(&self, op: ops::Embed<Self>) -> Result<()>;
    fn embed_backward(&self, op: ops::EmbedBackward<Self>) -> Result<()>;
    fn matmul(&self, op: ops::Matmul<Self>) -> Result<()>;
    fn weight_gradients(&self, op: ops::WeightGradients<Self>) -> Result<()>;
    fn lstm(&self, op: ops::Lstm<Self>) -> Result<()>;
    fn lstm_backward(&self, op: ops::LstmBackward<Self>) -> Result<()>;
    fn pool(&self, op: ops::Pool<Self>) -> Result<()>;
    fn pool_backward(&self, op: ops::PoolBackward<Self>) -> Result<()>;
    fn average(&self, op: ops::Average<Self>) -> Result<()>;
    fn average_backward(&self, op: ops::AverageBackward<Self>) -> Result<()>;
    fn attention(&self, op: ops::AttentionForward<Self>) -> Result<()>;
    fn attention_backward(&self, op: ops::AttentionBackward<Self>) -> Result<()>;
    fn head(&self, op: ops::Head<Self>) -> Result<()>;
    fn layer_norm(&self, op: ops::LayerNormForward<Self>) -> Result<()>;
    fn layer_norm_backward(&self, op: ops::LayerNormBackward<Self>) -> Result<()>;
    fn move_rows(&self, op: ops::MoveRows<Self>) -> Result<()>;
    fn classify(&self, op: ops::Classify<Self>) -> Result<()>;
    fn pack(&self, op: ops::Pack<Self>) -> Result<()>;
    /// Adds each sum to its targets, which must differ from those of the others.
    fn sum_partials(&self, partials: &[&ops::Partials<Self>], gradients: &mut Self::Fp32Buffer) -> Result<()>;
    fn optimize(&self, op: ops::Optimize<Self>) -> Result<()>;
    fn operation<T: Operation<L, I, O>, const L: usize, const I: usize, const O: usize>(
        &self,
        operation: &T,
        arguments: Arguments<Self, L, I, O>,
    ) -> Result<()>;
}

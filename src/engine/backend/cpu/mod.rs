//! The CPU backend. Work is split by the data and never by the thread count, so results do not depend on it.

mod activation;
mod arithmetic;
mod average;
mod classifier;
pub(crate) mod dropout;
mod embedding;
mod gather;
mod gemm;
mod head;
mod head_rows;
mod instructions;
mod kernel;
mod linear;
mod lstm;
pub(crate) mod math;
mod memory;
mod norm;
mod operation;
mod optimizer;
mod packed;
mod pooling;
mod profile;
mod quantise;
mod rows;
mod self_attention;
pub(super) mod threads;
mod transpose;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arithmetic::Arithmetic;
use instructions::Instructions;
pub use memory::{ComputeBuffer, HostBuffer};
pub use packed::PackedWeights;
use rayon::prelude::*;

use super::work::Counted;
use super::{Arguments, Backend, Buffer, Fill, Operation, Precision, Real, Timed, ops};
use crate::Result;

/// Stores and sums in `F`. A GEMM's operands become bf16 or int8 on their way in.
pub struct Cpu<F> {
    pub(super) pool: Arc<rayon::ThreadPool>,
    precision: Precision,
    arithmetic: Arithmetic,
    scratch: memory::SharedScratch,
    /// How many streams of [`side_by_side`](Self::side_by_side) are under way.
    streams: AtomicUsize,
    profile: profile::Profile,
    real: PhantomData<F>,
}

impl<F: Real> Cpu<F> {
    /// Starts `threads` threads, or one for each core. Without instructions for bf16, it is [`emulating`](Self::emulating).
    pub fn new(threads: Option<usize>, precision: Precision) -> Result<Self> {
        let (pool, arithmetic) =
            (threads::pool(threads)?.into(), Arithmetic::new::<F>(precision, Instructions::chosen()?));
        Ok(Self {
            pool,
            precision,
            arithmetic,
            scratch: Default::default(),
            streams: AtomicUsize::new(0),
            profile: Default::default(),
            real: PhantomData,
        })
    }

    /// Multiplies in `F`, and in bf16 rounds its numbers wherever a GPU does. That is slow, and is what checks a GPU.
    pub fn emulating(threads: Option<usize>, precision: Precision) -> Result<Self> {
        Ok(Self {
            precision,
            ..Self::new(threads, if precision == Precision::Bf16 { Precision::F32 } else { precision })?
        })
    }

    /// Whether this processor multiplies bf16 faster than `f32`.
    pub fn has_bf16() -> bool {
        Arithmetic::new::<F>(Precision::Bf16, Instructions::in_use()).operands() == Precision::Bf16
    }

    /// What a compute buffer's numbers are rounded to.
    fn stored_precision(&self) -> Precision {
        if self.arithmetic.operands() == self.precision { Precision::F32 } else { self.precision }
    }

    /// Reads the parameters of a model that will only predict, and packs the weights at `matrices`. The ranges in
    /// `unneeded`, which are in order, are left as zeros that take no memory.
    pub(crate) fn read_and_pack(
        &self,
        len: usize,
        matrices: &[(usize, ops::WeightShape)],
        unneeded: &[Range<usize>],
        read: impl Fn(usize, &mut [F]) -> Result<()> + Sync,
    ) -> Result<(HostBuffer<F>, Option<PackedWeights<F>>)> {
        const SHARE: usize = 1 << 19;
        // An emulation reads a rounded copy of all the parameters instead.
        let (unneeded, packs) = if self.needs_bf16_copy() { (&[][..], false) } else { (unneeded, true) };
        let mut values = HostBuffer::new(len)?;
        unneeded.iter().for_each(|range| values.ask_for_huge_pages(range.clone(), false));
        let (mut rest, mut pieces, mut start) = (&mut *values, Vec::new(), 0);
        for gap in unneeded.iter().chain([&(len..len)]) {
            let own = rest.split_off_mut(..gap.end - start).unwrap_or_default();
            pieces.extend((start..).step_by(SHARE).zip(own[..gap.start - start].chunks_mut(SHARE)));
            start = gap.end;
        }
        let packed = self.enter(|| {
            pieces.into_par_iter().find_map_first(|(start, piece)| read(start, piece).err()).map_or(Ok(()), Err)?;
            packs.then(|| PackedWeights::new(self.arithmetic, matrices.iter().copied(), &read)).transpose()
        })?;
        Ok((values, packed))
    }

    /// The number of its threads.
    pub fn threads(&self) -> usize {
        self.pool.current_num_threads()
    }

    /// Runs `work` on one of the backend's threads, which saves waking one for each operation.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.pool.install(work)
    }

    /// Runs `work` on each stream's state at once. Their operations share the threads.
    pub(crate) fn side_by_side<T: Send, R: Send>(&self, streams: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
        self.streams.fetch_add(streams.len(), Relaxed);
        let run = |stream| {
            let result = work(stream);
            self.streams.fetch_sub(1, Relaxed);
            result
        };
        self.enter(|| streams.into_par_iter().with_max_len(1).map(run).collect())
    }

    /// The threads that one operation can count on. It decides only how work is cut up, which changes no result.
    fn free_threads(&self) -> usize {
        self.threads().div_ceil(self.streams.load(Relaxed).max(1))
    }

    fn run<O: Counted + Send, R: Send>(&self, op: O, operation: impl FnOnce(O) -> R + Send) -> Result<R> {
        let stages = self.profile.is_on().then(|| op.stages([size_of::<F>(); 2])).transpose()?;
        Ok(self.enter(|| match stages {
            Some(stages) => self.profile.time(stages, || operation(op)),
            None => operation(op),
        }))
    }
}

/// Implements each of these methods of [`Backend`] by running its function on the pool. No operation is inlined, so that
/// other crates link to this one's copy rather than compile their own.
macro_rules! operations {
    ($($method:ident($op:ident) => $function:path;)*) => {$(
        #[inline(never)]
        fn $method(&self, op: ops::$op<Self>) -> Result<()> {
            self.run(op, $function)
        }
    )*};
}

impl<F: Real> Backend for Cpu<F> {
    type Real = F;
    type Fp32Buffer = HostBuffer<F>;
    type ComputeBuffer = ComputeBuffer<F>;
    type Indices = HostBuffer<u32>;
    type PackedWeights = PackedWeights<F>;
    type Graph = ();

    const PARTIALS: usize = 32;
    const KEEPS_LSTM_STATES: bool = false;
    const ON_HOST: bool = true;

    fn name(&self) -> String {
        let threads = self.threads();
        format!(
            "CPU ({threads} thread{}, {})",
            if threads == 1 { "" } else { "s" },
            self.arithmetic.instructions().name()
        )
    }

    fn precision(&self) -> Precision {
        self.precision
    }

    fn needs_bf16_copy(&self) -> bool {
        self.stored_precision() == Precision::Bf16
    }

    fn operand_bytes(&self) -> usize {
        size_of::<F>()
    }

    fn fingerprint(&self) -> Option<String> {
        None
    }

    fn peak_bytes(&self) -> Option<usize> {
        None
    }

    /// The same on every machine, so that batches are split alike. Larger ones would be no faster.
    fn spare_bytes(&self, _: usize) -> Result<usize> {
        Ok(2 << 30)
    }

    fn fp32_buffer(&self, len: usize) -> Result<HostBuffer<F>> {
        HostBuffer::new(len)
    }

    fn zeros(&self, len: usize) -> Result<HostBuffer<F>> {
        HostBuffer::new(len)
    }

    fn filled(&self, len: usize, fill: impl Fill<F>) -> Result<HostBuffer<F>> {
        let mut buffer = HostBuffer::new(len)?;
        fill(&mut buffer).map(|()| buffer)
    }

    fn compute_buffer(&self, len: usize) -> Result<ComputeBuffer<F>> {
        Ok(ComputeBuffer {
            values: HostBuffer::new(len)?,
            precision: self.stored_precision(),
            words: Default::default(),
        })
    }

    fn table(&self, indices: &[u32]) -> Result<HostBuffer<u32>> {
        let mut table = HostBuffer::new(indices.len())?;
        table.write(indices)?;
        Ok(table)
    }

    fn upload_buffer(&self, len: usize) -> Result<HostBuffer<u32>> {
        HostBuffer::new(len)
    }

    fn copy(&self, from: &HostBuffer<F>, to: &mut HostBuffer<F>) -> Result<()> {
        const SHARE: usize = 1 << 22;
        self.enter(|| {
            to.par_chunks_mut(SHARE).zip(from.par_chunks(SHARE)).for_each(|(to, from)| to.copy_from_slice(from))
        });
        Ok(())
    }

    fn replay(&self, _: &mut Option<()>, _: super::Purpose, issue: impl FnOnce() -> Result<()>) -> Result<()> {
        issue()
    }

    fn profile(&self, repeats: usize, step: impl FnMut() -> Result<()>) -> Result<Vec<Timed>> {
        self.profile.run(repeats, step)
    }

    fn lstm_weights(&self, shape: ops::LstmShape) -> Vec<ops::LstmPlace> {
        lstm::weights(shape)
    }

    fn lstm_sums(&self, shape: ops::LstmShape, rows: usize) -> Vec<ops::LstmSums> {
        lstm::sums(shape, rows)
    }

    operations! {
        embed(Embed) => embedding::forward;
        embed_backward(EmbedBackward) => embedding::backward;
        pool(Pool) => pooling::forward;
        pool_backward(PoolBackward) => pooling::backward;
        average(Average) => average::forward;
        average_backward(AverageBackward) => average::backward;
        layer_norm(LayerNormForward) => norm::forward;
        layer_norm_backward(LayerNormBackward) => norm::backward;
        move_rows(MoveRows) => rows::move_rows;
        classify(Classify) => classifier::classify;
        pack(Pack) => gather::pack;
        optimize(Optimize) => optimizer::step;
    }

    #[inline(never)]
    fn matmul(&self, op: ops::Matmul<Self>) -> Result<()> {
        self.run(op, |op| linear::matmul(self, op))?
    }

    #[inline(never)]
    fn weight_gradients(&self, op: ops::WeightGradients<Self>) -> Result<()> {
        self.run(op, |op| linear::weight_gradients(self, op))?
    }

    #[inline(never)]
    fn lstm(&self, op: ops::Lstm<Self>) -> Result<()> {
        self.run(op, |op| lstm::forward(self, op))
    }

    #[inline(never)]
    fn lstm_backward(&self, op: ops::LstmBackward<Self>) -> Result<()> {
        self.run(op, |op| lstm::backward(self, op))
    }

    #[inline(never)]
    fn attention(&self, op: ops::AttentionForward<Self>) -> Result<()> {
        self.run(op, |op| self_attention::forward(self, op))
    }

    #[inline(never)]
    fn attention_backward(&self, op: ops::AttentionBackward<Self>) -> Result<()> {
        self.run(op, |op| self_attention::backward(self, op))
    }

    #[inline(never)]
    fn head(&self, op: ops::Head<Self>) -> Result<()> {
        self.run(op, |op| head::run(op, self.stored_precision()))
    }

    #[inline(never)]
    fn sum_partials(&self, partials: &[&ops::Partials<Self>], gradients: &mut HostBuffer<F>) -> Result<()> {
        self.run(partials, |partials| gather::sum_partials(partials, gradients))
    }

    fn operation<T: Operation<L, I, O>, const L: usize, const I: usize, const O: usize>(
        &self,
        operation: &T,
        arguments: Arguments<Self, L, I, O>,
    ) -> Result<()> {
        self.run((T::NAME, arguments), |(_, arguments)| operation::run(operation, arguments))
    }
}

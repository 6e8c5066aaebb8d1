//! The CUDA backend: kernels compiled for the model's sizes by NVRTC, on one stream, replayed as graphs.

mod average;
mod cache;
mod classifier;
#[cfg(test)]
mod compile_test;
mod context;
mod driver;
mod embedding;
mod gather;
mod gemm;
mod head;
mod kernel;
mod launch;
mod lstm;
mod memory;
mod norm;
mod nvrtc;
mod operation;
mod optimizer;
mod places;
mod pooling;
mod probe;
mod profile;
mod recording;
mod rows;
mod self_attention;
mod tuning;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::sync::Arc;

use context::Context;
pub use launch::Graph;
use launch::Modules;
pub use memory::{ComputeBuffer, DeviceBuffer};
pub use nvrtc::Nvrtc;
pub use probe::{Absent, Gpu, Probe, Usable};
use profile::Profile;
use recording::Recording;
pub use tuning::Outcome;
use tuning::{Store, Tuning};

use super::{Arguments, Backend, Buffer, Operation, Precision, Purpose, Timed, ops};
use crate::{Error, Result};

/// One GPU, with a stream of its own.
pub struct Cuda {
    context: Arc<Context>,
    gpu: Gpu,
    precision: Precision,
    store: Store,
    tuning: RefCell<Tuning>,
    /// Whether the tuning had a value for every site of the last training step.
    tuned: Cell<Option<bool>>,
    modules: RefCell<Modules>,
    /// Present while a graph is being recorded.
    recording: RefCell<Option<Recording>>,
    /// Present while the tuner takes a step's launches in place of a replay.
    intercepted: RefCell<Option<Recording>>,
    /// Present while a step is profiled.
    profile: RefCell<Option<Profile>>,
    /// The counters from which the BiLSTM's blocks draw their tiles. Every launch leaves them zero.
    tickets: DeviceBuffer<u32>,
    gemms: gemm::Gemms,
    /// The modules of the users' operations that have agreed with their twins.
    compared: RefCell<HashSet<String>>,
    /// How many threads the host may use beside it.
    pub(super) host_threads: Option<usize>,
}

impl Cuda {
    /// Opens a GPU that a [`Probe`] has found.
    pub fn new(Usable { gpu, nvrtc }: Usable, precision: Precision) -> Result<Self> {
        if precision == Precision::Int8 {
            return Err(Error::Settings("int8 is for the CPU: use `--device cpu`, or `--precision bf16`".into()));
        }
        if precision == Precision::Bf16 && gpu.default_precision() != precision {
            return Err(Error::Settings(format!("{} has no bf16 arithmetic: use `--precision f32`", gpu.name)));
        }
        let context = Arc::new(Context::new(gpu.handle)?);
        let modules = Modules::new(context.clone(), nvrtc, &gpu, precision);
        let store = Store::new(&gpu, modules.toolchain())?;
        Ok(Self {
            gemms: gemm::Gemms::new(&gpu, precision)?,
            tickets: DeviceBuffer::zeroed(&context, 2)?,
            tuning: RefCell::new(store.current()),
            tuned: Cell::new(None),
            compared: RefCell::default(),
            modules: RefCell::new(modules),
            context,
            gpu,
            precision,
            store,
            recording: RefCell::new(None),
            intercepted: RefCell::new(None),
            profile: RefCell::new(None),
            host_threads: None,
        })
    }

    /// How many choices `wherefore tune` has cached for this card.
    pub fn tuned_choices(&self) -> usize {
        self.store.cached().len()
    }
}

/// Implements each of these methods of [`Backend`] by issuing its launches, which a profile then labels.
macro_rules! operations {
    (|$cuda:ident, $op:ident| $($method:ident($type:ident) => $issue:expr;)*) => {$(
        fn $method(&self, op: ops::$type<Self>) -> Result<()> {
            let $cuda = self;
            self.run(op, |$op| $issue)
        }
    )*};
}

impl Backend for Cuda {
    type Real = f32;
    type Fp32Buffer = DeviceBuffer<f32>;
    type ComputeBuffer = ComputeBuffer;
    type Indices = DeviceBuffer<u32>;
    type PackedWeights = std::convert::Infallible;
    type Graph = Graph;

    const PARTIALS: usize = 128;

    fn name(&self) -> String {
        self.gpu.name.clone()
    }

    fn precision(&self) -> Precision {
        self.precision
    }

    fn operand_bytes(&self) -> usize {
        ComputeBuffer::element_bytes(self.precision)
    }

    fn fingerprint(&self) -> Option<String> {
        let modules = self.modules.borrow();
        let forced = self.tuning.borrow().general();
        Some(format!("{:?} {forced} {} {}", self.gpu, modules.toolchain(), self.gemms.kernel()))
    }

    fn use_tuning(&self, recorded: Option<&str>) -> Result<Option<String>> {
        let recorded = recorded.map(str::parse).transpose().map_err(|cause| format!("`--tuning` {cause}"));
        self.tuning.replace(recorded.map_err(Error::Settings)?.unwrap_or_else(|| self.store.current()));
        Ok(Some(self.tuning.borrow().to_string()))
    }

    fn is_tuned(&self) -> Option<bool> {
        self.tuned.get()
    }

    fn peak_bytes(&self) -> Option<usize> {
        Some(self.context.peak_bytes())
    }

    /// A tenth is left for the kernels' code, their scratch and the allocator's rounding.
    fn spare_bytes(&self, reserved: usize) -> Result<usize> {
        // SAFETY: both pointers are to live integers.
        let free = self.context.call(|_| driver::output(|free| unsafe { driver::cuMemGetInfo_v2(free, &mut 0) }))?;
        Ok((free - free / 10).saturating_sub(reserved))
    }

    fn fp32_buffer(&self, len: usize) -> Result<Self::Fp32Buffer> {
        DeviceBuffer::new(&self.context, len)
    }

    fn zeros(&self, len: usize) -> Result<Self::Fp32Buffer> {
        DeviceBuffer::zeroed(&self.context, len)
    }

    fn compute_buffer(&self, len: usize) -> Result<ComputeBuffer> {
        ComputeBuffer::new(&self.context, len, self.precision)
    }

    fn table(&self, indices: &[u32]) -> Result<Self::Indices> {
        let mut table = DeviceBuffer::new(&self.context, indices.len())?;
        table.write(indices)?;
        Ok(table)
    }

    fn upload_buffer(&self, len: usize) -> Result<Self::Indices> {
        DeviceBuffer::streamed(&self.context, len)
    }

    fn copy(&self, from: &Self::Fp32Buffer, to: &mut Self::Fp32Buffer) -> Result<()> {
        to.copy_from(from)
    }

    fn replay(&self, graph: &mut Option<Graph>, purpose: Purpose, issue: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.intercepted.borrow().is_some() {
            return self.record(purpose, issue).map(|recording| drop(self.intercepted.replace(Some(recording))));
        }
        if self.profile.borrow().is_some() {
            let launches = self.record(purpose, issue)?.launches;
            return self.profile.borrow_mut().iter_mut().try_for_each(|profile| profile.add(self, &launches));
        }
        let graph = match graph {
            Some(graph) => graph,
            None => {
                let Recording { launches, choices, .. } = self.record(purpose, issue)?;
                if purpose == Purpose::Training {
                    self.tuned.set(Some(self.tuning.borrow().covers(&choices)));
                }
                graph.insert(self.capture(&launches)?)
            }
        };
        graph.launch()
    }

    fn overlap<T>(&self, issue: impl FnOnce() -> Result<()>, read: impl FnOnce() -> Result<T>) -> Result<T> {
        self.context.overlap(issue, read)
    }

    fn profile(&self, repeats: usize, mut step: impl FnMut() -> Result<()>) -> Result<Vec<Timed>> {
        self.profile.replace(Some(Profile { repeats, timed: Vec::new() }));
        let outcome = step();
        let timed = self.profile.take().map_or(Vec::new(), |profile| profile.timed);
        outcome.map(|()| timed)
    }

    fn lstm_weights(&self, shape: ops::LstmShape) -> Vec<ops::LstmPlace> {
        lstm::weights(shape, self.precision)
    }

    fn lstm_sums(&self, shape: ops::LstmShape, _: usize) -> Vec<ops::LstmSums> {
        lstm::sums(self, shape)
    }

    operations! { |cuda, op|
        embed(Embed) => cuda.launch(embedding::forward(cuda, op));
        embed_backward(EmbedBackward) => cuda.launch(embedding::backward(cuda, op));
        matmul(Matmul) => gemm::matmul(cuda, op);
        lstm(Lstm) => lstm::forward(cuda, op);
        lstm_backward(LstmBackward) => lstm::backward(cuda, op);
        pool(Pool) => cuda.launch(pooling::forward(op));
        pool_backward(PoolBackward) => cuda.launch(pooling::backward(op));
        average(Average) => cuda.launch(average::forward(op));
        average_backward(AverageBackward) => cuda.launch(average::backward(op));
        attention(AttentionForward) => cuda.launch(self_attention::forward(cuda, op));
        attention_backward(AttentionBackward) => cuda.launch(self_attention::backward(cuda, op));
        head(Head) => cuda.launch(head::stage(cuda, op));
        layer_norm(LayerNormForward) => cuda.launch(norm::forward(cuda, op));
        layer_norm_backward(LayerNormBackward) => cuda.launch(norm::backward(cuda, op));
        move_rows(MoveRows) => cuda.launch(rows::move_rows(op));
        classify(Classify) => cuda.launch(classifier::classify(op));
        pack(Pack) => cuda.launch(gather::pack(op));
    }

    fn weight_gradients(&self, op: ops::WeightGradients<Self>) -> Result<()> {
        gemm::weight_gradients(self, op)
    }

    fn sum_partials(&self, partials: &[&ops::Partials<Self>], gradients: &mut Self::Fp32Buffer) -> Result<()> {
        let mut sum = |sets| self.run(sets, |sets| self.launch(gather::sum_partials(sets, gradients)));
        partials.chunks(gather::SETS_PER_LAUNCH).try_for_each(&mut sum)
    }

    fn optimize(&self, op: ops::Optimize<Self>) -> Result<()> {
        gemm::reduce_pending(self)?;
        self.run(op, |op| optimizer::step(self, op))
    }

    fn operation<T: Operation<L, I, O>, const L: usize, const I: usize, const O: usize>(
        &self,
        operation: &T,
        arguments: Arguments<Self, L, I, O>,
    ) -> Result<()> {
        self.run((T::NAME, arguments), |(_, arguments)| operation::launch(self, operation, arguments))
    }
}

//! Runs a network forward over any number of samples.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::backend::{Backend, Cpu, Cuda};
use super::{Batch, Capacity, Dataset, Executor, Module, Network, SequenceCache};
use crate::Result;

/// A CPU is fastest on microbatches that stay in its cache. Each thread takes this share of a GPU's, and all of them
/// together no more than [`MAX_SHARES`].
const SHARE_PER_THREAD: usize = 32;
const MAX_SHARES: usize = 4;

/// Makes the microbatch of an index.
type Collate<'a, M> = dyn Fn(usize) -> Result<<M as Module>::Batch> + Sync + 'a;
/// Runs so many microbatches in several streams.
type InStreams<M, B> =
    fn(&mut Inference<M, B>, &B, &Network<M, B>, usize, &Collate<M>) -> Result<Vec<<M as Module>::Output>>;

/// A workspace that grows with the microbatches, and its graphs.
pub struct Inference<M: Module, B: Backend> {
    max_tokens: usize,
    capacity: Capacity,
    /// The executor, with the id of the parameters whose addresses its graphs hold.
    executor: Option<(u64, Executor<M, B>)>,
    /// Where several microbatches can be under way: how, and the workspaces of the streams after the first.
    streams: Option<(InStreams<M, B>, Vec<Self>)>,
    /// Vectors that have been computed with the present parameters, for [`Dataset::predict`] to use.
    pub cache: SequenceCache<B::Real>,
}

impl<M: Module, B: Backend> Default for Inference<M, B> {
    fn default() -> Self {
        Self::new(usize::MAX)
    }
}

impl<M: Module, B: Backend> Inference<M, B> {
    /// Takes no more than `max_tokens` at once, unless one sample has more, and no more than the module asks for.
    pub fn new(max_tokens: usize) -> Self {
        Self {
            max_tokens,
            capacity: Capacity::default(),
            executor: None,
            streams: None,
            cache: SequenceCache::default(),
        }
    }

    /// The most tokens that it puts in a microbatch of this module.
    pub fn max_tokens(&self, module: &M) -> usize {
        let shares = if B::ON_HOST { rayon::current_num_threads().min(MAX_SHARES) } else { SHARE_PER_THREAD };
        self.max_tokens.min(module.max_inference_tokens() * shares / SHARE_PER_THREAD)
    }

    /// An output for each sample of `data`.
    pub fn predict(&mut self, backend: &B, network: &Network<M, B>, data: &impl Dataset<M>) -> Result<Vec<M::Output>> {
        self.cache.clear();
        data.predict(backend, network, self)
    }

    /// An output for each sample of one microbatch.
    pub fn run(&mut self, backend: &B, network: &Network<M, B>, batch: &M::Batch) -> Result<Vec<M::Output>> {
        self.start(backend, network, batch)?;
        self.finish(network, batch)
    }

    /// Issues a microbatch's forward pass, without waiting for it.
    fn start(&mut self, backend: &B, network: &Network<M, B>, batch: &M::Batch) -> Result<()> {
        let executor = self.upload(backend, network, batch)?;
        executor.run_stage(backend, network, 0, |cx, workspace| network.module.run(cx, workspace, None))
    }

    /// Reads the outputs of the microbatch that was started last.
    fn finish(&self, network: &Network<M, B>, batch: &M::Batch) -> Result<Vec<M::Output>> {
        let (_, executor) = self.executor.as_ref().expect("a microbatch has been started");
        network.module.read(&executor.workspace, batch)
    }

    /// Cuts `data` into microbatches and runs each, with no use of the cache.
    pub fn run_microbatches(
        &mut self,
        backend: &B,
        network: &Network<M, B>,
        data: &(impl Dataset<M> + ?Sized),
    ) -> Result<Vec<M::Output>> {
        let (module, all) = (&network.module, Vec::from_iter(0..data.samples()));
        let streams = 1 + self.streams.as_ref().map_or(0, |(_, others)| others.len());
        // A CPU's streams share its cache.
        let microbatches = data.split(&all, self.max_tokens(module) / if B::ON_HOST { streams } else { 1 });
        let collate = |index: usize| data.collate(module, microbatches[index], false);
        if let Some(&(in_streams, _)) = self.streams.as_ref().filter(|_| streams.min(microbatches.len()) > 1) {
            return in_streams(self, backend, network, microbatches.len(), &collate);
        }
        let mut outputs = Vec::with_capacity(all.len());
        for index in 0..microbatches.len() {
            outputs.extend(self.run(backend, network, &collate(index)?)?);
        }
        Ok(outputs)
    }

    /// Uploads a microbatch to a workspace that holds it, for a caller that runs the stages itself.
    pub fn upload(&mut self, backend: &B, network: &Network<M, B>, batch: &M::Batch) -> Result<&mut Executor<M, B>> {
        let (size, id) = (batch.size(), network.parameters.id());
        self.executor.take_if(|(captured, _)| *captured != id || self.capacity.max(size) != self.capacity);
        let (_, executor) = match &mut self.executor {
            Some(kept) => kept,
            none => {
                let [samples, sequences, tokens] =
                    [size.samples, size.sequences, size.tokens].map(usize::next_power_of_two);
                let capacity = self.capacity.max(Capacity { samples, sequences, tokens });
                let executor = Executor::new(backend, &network.module, capacity, false)?;
                self.capacity = capacity;
                none.insert((id, executor))
            }
        };
        executor.upload(&network.module, batch, Default::default())?;
        Ok(executor)
    }
}

impl<M: Module> Inference<M, Cpu<f32>> {
    /// Runs several microbatches side by side. A thread then finds its activations in its own cache, and waits for no other
    /// between operations.
    pub fn with_streams(cpu: &Cpu<f32>) -> Self {
        let others = (1..cpu.threads().min(MAX_SHARES)).map(|_| Self::default());
        Self { streams: Some((Self::run_in_streams, others.collect())), ..Self::default() }
    }

    fn run_in_streams(
        &mut self,
        cpu: &Cpu<f32>,
        network: &Network<M, Cpu<f32>>,
        count: usize,
        collate: &Collate<M>,
    ) -> Result<Vec<M::Output>> {
        let (mut others, next) = (self.streams.take(), AtomicUsize::new(0));
        let streams = std::iter::once(&mut *self).chain(others.iter_mut().flat_map(|(_, others)| others));
        let done = cpu.side_by_side(streams.take(count).collect(), |stream| {
            let indexes = std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&index| index < count);
            Vec::from_iter(
                indexes.map(|index| (index, collate(index).and_then(|batch| stream.run(cpu, network, &batch)))),
            )
        });
        self.streams = others;
        let mut done = Vec::from_iter(done.into_iter().flatten());
        done.sort_unstable_by_key(|&(index, _)| index);
        let outputs = done.into_iter().map(|(_, outputs)| outputs).collect::<Result<Vec<_>>>()?;
        Ok(outputs.into_iter().flatten().collect())
    }
}

impl<M: Module> Inference<M, Cuda> {
    /// Has two workspaces take turns, so that the GPU runs one microbatch while the host reads the last and collates the next.
    pub fn double_buffered(self) -> Self {
        Self { streams: Some((Self::run_in_turns, vec![Self::default()])), ..self }
    }

    fn run_in_turns(
        &mut self,
        cuda: &Cuda,
        network: &Network<M, Cuda>,
        count: usize,
        collate: &Collate<M>,
    ) -> Result<Vec<M::Output>> {
        let (in_turns, mut others) = self.streams.take().expect("there is a second workspace");
        let mut run = || {
            let (mut running, mut free, mut batch) = (&mut *self, &mut others[0], collate(0)?);
            running.start(cuda, network, &batch)?;
            let mut outputs = Vec::new();
            for next in (1..count).map(collate) {
                let next = next?;
                outputs.extend(cuda.overlap(|| free.start(cuda, network, &next), || running.finish(network, &batch))?);
                (running, free, batch) = (free, running, next);
            }
            outputs.extend(running.finish(network, &batch)?);
            Ok(outputs)
        };
        let outputs = run();
        self.streams = Some((in_turns, others));
        outputs
    }
}

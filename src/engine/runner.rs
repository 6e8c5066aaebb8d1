//! A network that owns its device, and serves any number of threads.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use rayon::ThreadPool;

use super::backend::{Backend, Cpu, Cuda, Device};
use super::nn::Parameters;
use super::{Dataset, Inference, Module, Network};
use crate::Result;

/// A network that owns its device, and predicts for any number of threads at once.
pub struct Runner<M: Module> {
    pool: Arc<ThreadPool>,
    device: OnDevice<M>,
}

enum OnDevice<M: Module> {
    /// Callers share the weights and the threads, and each borrows a workspace.
    Cpu(Box<Loaded<M, Cpu<f32>>>, Workspaces<M>),
    /// Callers take turns on the one stream.
    Cuda(Box<Mutex<Turn<M>>>),
}

type Turn<M> = (Slot<M, Cuda>, Loaded<M, Cuda>);

/// It is `None` until it is first needed, and after a failure, which may have left it half made.
type Slot<M, B> = Option<Inference<M, B>>;

struct Loaded<M, B: Backend> {
    network: Network<M, B>,
    backend: B,
}

impl<M: Module, B: Backend> Loaded<M, B> {
    /// The parameters never change, so the cache is kept from one call to the next.
    fn predict(
        &self,
        slot: &mut Slot<M, B>,
        new: fn(&B) -> Inference<M, B>,
        data: &impl Dataset<M>,
    ) -> Result<Vec<M::Output>> {
        let mut inference = slot.take().unwrap_or_else(|| new(&self.backend));
        let outputs = data.predict(&self.backend, &self.network, &mut inference)?;
        *slot = Some(inference);
        Ok(outputs)
    }
}

/// There is one for each thread, so that memory is bounded however many callers there are.
struct Workspaces<M: Module> {
    free: Mutex<Vec<Slot<M, Cpu<f32>>>>,
    freed: Condvar,
}

/// A workspace that goes back among the free ones when it is dropped.
struct Lease<'a, M: Module>(&'a Workspaces<M>, Slot<M, Cpu<f32>>);

impl<M: Module> Workspaces<M> {
    fn lease(&self) -> Lease<'_, M> {
        let mut free =
            self.freed.wait_while(lock(&self.free), |free| free.is_empty()).unwrap_or_else(PoisonError::into_inner);
        Lease(self, free.pop().flatten())
    }
}

impl<M: Module> Drop for Lease<'_, M> {
    fn drop(&mut self) {
        lock(&self.0.free).push(self.1.take());
        self.0.freed.notify_one();
    }
}

/// A panic leaves nothing behind these locks half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<M: Module> Runner<M> {
    /// Puts the module on the device. `read` gives its parameters from an index of the flat buffer on, as
    /// [`Weights::read`](super::weights::Weights::read) does. The CPU packs them piece by piece, and keeps only that copy.
    pub fn new(device: Device, module: M, read: impl Fn(usize, &mut [f32]) -> Result<()> + Sync) -> Result<Self> {
        let pool = device.pool()?;
        let device = match device {
            Device::Cpu(backend) => {
                let free = Mutex::new((0..backend.threads()).map(|_| None).collect());
                let network =
                    Network { parameters: Parameters::packed_to_predict(&backend, module.layout(), read)?, module };
                OnDevice::Cpu(Loaded { network, backend }.into(), Workspaces { free, freed: Condvar::new() })
            }
            Device::Cuda(backend) => {
                let network = Network::new(&backend, module, |values: &mut [f32]| read(0, values))?;
                OnDevice::Cuda(Mutex::new((None, Loaded { network, backend })).into())
            }
        };
        Ok(Self { pool, device })
    }

    /// Runs the host's parallel work, such as tokenizing, on this runner's threads rather than on rayon's global ones.
    /// `work` must not call [`predict`](Self::predict), which may wait for those threads.
    pub fn prepare<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.pool.install(work)
    }

    /// An output for each sample of `data`.
    pub fn predict(&self, data: &impl Dataset<M>) -> Result<Vec<M::Output>> {
        match &self.device {
            OnDevice::Cpu(loaded, workspaces) => {
                // The lease ends on the pool's thread. A caller that is itself a rayon worker takes other work while it
                // waits, and that work may need a workspace.
                let lease = workspaces.lease();
                loaded.backend.enter(move || loaded.predict(&mut { lease }.1, Inference::with_streams, data))
            }
            OnDevice::Cuda(turn) => {
                let (slot, loaded) = &mut *lock(turn);
                loaded.predict(slot, |_| Inference::default().double_buffered(), data)
            }
        }
    }
}

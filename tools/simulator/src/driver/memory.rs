//! Allocation and copies.

use std::alloc::{Layout, alloc, dealloc};
use std::collections::BTreeMap;
use std::sync::Mutex;

use super::device::require_context;
use super::graph::forbid_during_capture;
use super::stream::{Work, enqueue};
use super::{Handle, Out, entry_points, trace};
use crate::config::config;
use crate::error::{Code, Error, Result, ensure, error};
use crate::heap::{self, POISON};

/// Page-locked host allocations, by address.
static PINNED: Mutex<BTreeMap<usize, Layout>> = Mutex::new(BTreeMap::new());

/// A copy or fill of device memory.
pub struct Transfer {
    device: u64,
    size: usize,
    kind: Kind,
}

/// Host memory is held as an exposed address, since a graph takes it to other threads.
enum Kind {
    Upload(usize),
    Download(usize),
    Fill(u8),
    /// From this device address.
    Copy(u64),
}

impl Transfer {
    /// A graph touches host memory long after the call that named it, so that memory must be pinned and still live.
    pub fn require_pinned(&self) -> Result {
        let (Kind::Upload(host) | Kind::Download(host)) = self.kind else { return Ok(()) };
        let end = PINNED.lock().unwrap().range(..=host).next_back().map(|(start, layout)| start + layout.size());
        let pinned = end.is_some_and(|end| host + self.size <= end);
        ensure!(pinned, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a copy in a graph needs live, pinned host memory");
        Ok(())
    }

    pub fn run(&self) -> Result {
        let &Self { device, size, .. } = self;
        if size == 0 {
            return Ok(());
        }
        let invalid = |error| Error { code: Code::CUDA_ERROR_INVALID_VALUE, ..error };
        let mut source = Vec::new();
        if let Kind::Copy(from) = self.kind {
            heap::with_bytes(from, size, |bytes| source.extend_from_slice(bytes)).map_err(invalid)?;
        }
        heap::with_bytes(device, size, |bytes| match self.kind {
            // SAFETY: the API requires `size` readable bytes at `host`; a graph checks them again before it runs.
            Kind::Upload(host) => unsafe { bytes.as_mut_ptr().copy_from_nonoverlapping(host as *const u8, size) },
            // SAFETY: as above, for writing.
            Kind::Download(host) => unsafe { bytes.as_ptr().copy_to_nonoverlapping(host as *mut u8, size) },
            Kind::Fill(value) => bytes.fill(value),
            Kind::Copy(_) => bytes.copy_from_slice(&source),
        })
        .map_err(invalid)
    }

    fn enqueue(self, call: &str, stream: Handle) -> Result {
        let null = matches!(self.kind, Kind::Upload(0) | Kind::Download(0)) && self.size > 0;
        ensure!(!null, CUDA_ERROR_INVALID_VALUE, "the host pointer is null");
        let size = self.size;
        if enqueue(stream, Work::Transfer(self))?.is_some() {
            trace::bytes(call, size)?;
        }
        Ok(())
    }
}

entry_points! {
    fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) {
        require_context()?;
        free.set(heap::available()?)?;
        total.set(config()?.memory)
    }

    fn cuMemAlloc_v2(address: Out<u64>, size: usize) {
        forbid_during_capture("allocating")?;
        address.set(heap::allocate(size)?)?;
        trace::bytes("cuMemAlloc", size)
    }

    fn cuMemFree_v2(address: u64) {
        forbid_during_capture("freeing")?;
        heap::free(address)?;
        trace::call("cuMemFree")
    }

    fn cuMemHostAlloc(pointer: Out<*mut u8>, size: usize, _flags: u32) {
        forbid_during_capture("allocating")?;
        ensure!(size > 0, CUDA_ERROR_INVALID_VALUE, "an allocation of zero bytes");
        let exhausted = || error!(CUDA_ERROR_OUT_OF_MEMORY, "out of host memory: {size} bytes asked for");
        let layout = Layout::from_size_align(size, 4096).map_err(|_| exhausted())?;
        // SAFETY: the size is not zero.
        let memory = Some(unsafe { alloc(layout) }).filter(|memory| !memory.is_null()).ok_or_else(exhausted)?;
        // SAFETY: `size` bytes have just been allocated there.
        unsafe { memory.write_bytes(POISON, size) };
        PINNED.lock().unwrap().insert(memory as usize, layout);
        pointer.set(memory)?;
        trace::bytes("cuMemHostAlloc", size)
    }

    fn cuMemFreeHost(pointer: *mut u8) {
        forbid_during_capture("freeing")?;
        let layout = PINNED.lock().unwrap().remove(&(pointer as usize));
        let layout = layout.ok_or_else(|| error!(CUDA_ERROR_INVALID_VALUE, "{pointer:?} is not pinned memory"))?;
        // SAFETY: `cuMemHostAlloc` made the allocation with this layout, and it was still listed.
        unsafe { dealloc(pointer, layout) };
        trace::call("cuMemFreeHost")
    }

    fn cuMemcpyHtoDAsync_v2(device: u64, host: *const u8, size: usize, stream: Handle) {
        Transfer { device, size, kind: Kind::Upload(host as usize) }.enqueue("cuMemcpyHtoDAsync", stream)
    }

    fn cuMemcpyDtoHAsync_v2(host: *mut u8, device: u64, size: usize, stream: Handle) {
        Transfer { device, size, kind: Kind::Download(host as usize) }.enqueue("cuMemcpyDtoHAsync", stream)
    }

    fn cuMemcpyDtoDAsync_v2(device: u64, from: u64, size: usize, stream: Handle) {
        Transfer { device, size, kind: Kind::Copy(from) }.enqueue("cuMemcpyDtoDAsync", stream)
    }

    fn cuMemsetD8Async(device: u64, value: u8, size: usize, stream: Handle) {
        Transfer { device, size, kind: Kind::Fill(value) }.enqueue("cuMemsetD8Async", stream)
    }
}

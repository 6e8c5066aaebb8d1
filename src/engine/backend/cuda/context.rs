//! The driver's context and stream, and its errors.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use cudarc::driver::sys::{self, CUresult};

use super::driver::{self, DriverResult, describe, output};
use crate::{Error, Result};

fn failure(error: CUresult) -> Error {
    Error::Device(match error {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
            "the GPU is out of memory: stop other programs on it, or use a lower `--split-tokens` or a smaller model"
                .into()
        }
        _ => format!(
            "the GPU failed with {}: check it with `nvidia-smi` and `wherefore doctor`, and try again",
            describe(error)
        ),
    })
}

/// A driver handle that may cross threads.
pub struct Handle<T>(pub *mut T);

// SAFETY: a handle is an opaque name that the host never dereferences, and the driver's API is thread-safe.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Handle<T> {}

/// The device's primary context, which other CUDA users in the process share, and a stream of our own.
pub struct Context {
    device: sys::CUdevice,
    context: Handle<sys::CUctx_st>,
    stream: Handle<sys::CUstream_st>,
    /// Downloads take this stream while `is_overlapping`, and so pass the work that is queued on the other.
    side_stream: Handle<sys::CUstream_st>,
    is_overlapping: AtomicBool,
    /// It marks the work that such downloads must still wait for.
    issued: Handle<sys::CUevent_st>,
    bytes: AtomicUsize,
    peak_bytes: AtomicUsize,
}

impl Context {
    pub fn new(device: sys::CUdevice) -> Result<Self> {
        // SAFETY: the device came from the driver. `drop` releases the context.
        let context =
            Handle(output(|context| unsafe { driver::cuDevicePrimaryCtxRetain(context, device) }).map_err(failure)?);
        let mut this = Self {
            device,
            context,
            stream: Handle(std::ptr::null_mut()),
            side_stream: Handle(std::ptr::null_mut()),
            is_overlapping: false.into(),
            issued: Handle(std::ptr::null_mut()),
            bytes: 0.into(),
            peak_bytes: 0.into(),
        };
        this.stream = this.new_stream()?;
        this.side_stream = this.new_stream()?;
        this.issued = this.new_event()?;
        Ok(this)
    }

    fn new_stream(&self) -> Result<Handle<sys::CUstream_st>> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the pointer is to a live variable. `drop` destroys the stream.
        self.call(|_| output(|stream| unsafe { driver::cuStreamCreate(stream, flags) })).map(Handle)
    }

    /// An event that keeps no time. The caller destroys it.
    pub fn new_event(&self) -> Result<Handle<sys::CUevent_st>> {
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the pointer is to a live variable.
        self.call(|_| output(|event| unsafe { driver::cuEventCreate(event, flags) })).map(Handle)
    }

    /// Makes driver calls, given the stream, and leaves the thread's current context as it was.
    pub fn call<T>(&self, calls: impl FnOnce(sys::CUstream) -> DriverResult<T>) -> Result<T> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { driver::cuCtxPushCurrent_v2(self.context.0) }.map_err(failure)?;
        let outcome = calls(self.stream.0).map_err(failure);
        let mut popped = std::ptr::null_mut();
        // SAFETY: this pops what was pushed above, into a live variable. If it fails, so will the next call.
        let _ = unsafe { driver::cuCtxPopCurrent_v2(&mut popped) };
        outcome
    }

    /// As [`call`](Self::call), with the stream that a download is to take.
    pub fn download(&self, calls: impl FnOnce(sys::CUstream) -> DriverResult) -> Result<()> {
        self.call(|stream| calls(if self.is_overlapping.load(Relaxed) { self.side_stream.0 } else { stream }))
    }

    /// As [`Backend::overlap`](crate::engine::Backend::overlap).
    pub fn overlap<T>(&self, issue: impl FnOnce() -> Result<()>, read: impl FnOnce() -> Result<T>) -> Result<T> {
        /// Ends the overlap even if `read` panics.
        struct Overlap<'a>(&'a AtomicBool);

        impl Drop for Overlap<'_> {
            fn drop(&mut self) {
                self.0.store(false, Relaxed);
            }
        }

        // SAFETY: the event and the stream are ours.
        self.call(|stream| unsafe { driver::cuEventRecord(self.issued.0, stream) })?;
        issue()?;
        // SAFETY: the event is ours.
        self.call(|_| unsafe { driver::cuEventSynchronize(self.issued.0) })?;
        self.is_overlapping.store(true, Relaxed);
        let _overlap = Overlap(&self.is_overlapping);
        read()
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is ours.
        self.call(|stream| unsafe { driver::cuStreamSynchronize(stream) })
    }

    /// Frees something once the stream has finished with it. A destructor has nobody to report a failure to.
    pub fn release(&self, free: impl FnOnce() -> DriverResult) {
        let _ = self.call(|stream| {
            // SAFETY: the stream is ours.
            let _ = unsafe { driver::cuStreamSynchronize(stream) };
            free()
        });
    }

    pub fn count_allocated(&self, bytes: usize) {
        self.peak_bytes.fetch_max(self.bytes.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }

    pub fn count_freed(&self, bytes: usize) {
        self.bytes.fetch_sub(bytes, Relaxed);
    }

    pub fn peak_bytes(&self) -> usize {
        self.peak_bytes.load(Relaxed)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.issued.0.is_null() {
            // SAFETY: the event is ours, and is destroyed once.
            self.release(|| unsafe { driver::cuEventDestroy_v2(self.issued.0) });
        }
        for stream in [self.side_stream.0, self.stream.0].into_iter().filter(|stream| !stream.is_null()) {
            // SAFETY: whatever uses a stream holds this context, so nothing uses it now.
            self.release(|| unsafe { driver::cuStreamDestroy_v2(stream) });
        }
        // SAFETY: this balances the retain in `new`.
        let _ = unsafe { driver::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

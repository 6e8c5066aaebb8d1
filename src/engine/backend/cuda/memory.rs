//! Buffers in device memory.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::sys;
use half::bf16;

use super::context::{Context, Handle};
use super::driver::{self, output};
use crate::Result;
use crate::engine::backend::{Buffer, Precision};

/// How many uploads to one buffer may be queued, and so how many steps the host may run ahead of the GPU.
const UPLOADS_AHEAD: usize = 4;

/// An allocation of its own for each buffer, so that memory checkers see any overrun.
pub struct DeviceBuffer<T> {
    context: Arc<Context>,
    address: sys::CUdeviceptr,
    len: usize,
    /// Oldest first. Empty unless the buffer takes a batch at every step.
    staging: VecDeque<Staging>,
    element: PhantomData<T>,
}

impl<T: Pod> DeviceBuffer<T> {
    pub(super) fn new(context: &Arc<Context>, len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        // SAFETY: the memory is only reached through copies and kernels, and `drop` frees it.
        let address = context.call(|_| output(|address| unsafe { driver::cuMemAlloc_v2(address, bytes.max(1)) }))?;
        context.count_allocated(bytes);
        Ok(Self { context: context.clone(), address, len, staging: VecDeque::new(), element: PhantomData })
    }

    pub(super) fn zeroed(context: &Arc<Context>, len: usize) -> Result<Self> {
        let buffer = Self::new(context, len)?;
        // SAFETY: this is the size of the allocation.
        context.call(|stream| unsafe { driver::cuMemsetD8Async(buffer.address, 0, len * size_of::<T>(), stream) })?;
        Ok(buffer)
    }

    /// A buffer whose writes go through pinned memory, so that they do not wait for the GPU.
    pub(super) fn streamed(context: &Arc<Context>, len: usize) -> Result<Self> {
        let mut buffer = Self::new(context, len)?;
        buffer.staging =
            (0..UPLOADS_AHEAD).map(|_| Staging::new(context, len * size_of::<T>())).collect::<Result<_>>()?;
        Ok(buffer)
    }

    pub(super) fn copy_from(&mut self, from: &Self) -> Result<()> {
        assert_eq!(from.len, self.len);
        let bytes = self.len * size_of::<T>();
        // SAFETY: both allocations have this size.
        self.context.call(|stream| unsafe { driver::cuMemcpyDtoDAsync_v2(self.address, from.address, bytes, stream) })
    }

    pub(super) fn address(&self, index: usize) -> sys::CUdeviceptr {
        assert!(index <= self.len, "element {index} is outside a buffer of {}", self.len);
        self.address + (index * size_of::<T>()) as u64
    }
}

impl<T: Pod + Send> Buffer<T> for DeviceBuffer<T> {
    fn capacity(&self) -> usize {
        self.len
    }

    fn write(&mut self, from: &[T]) -> Result<()> {
        assert!(from.len() <= self.len, "{} elements do not fit in a buffer of {}", from.len(), self.len);
        if let Some(oldest) = self.staging.front_mut() {
            oldest.upload(self.address, bytemuck::cast_slice(from))?;
            self.staging.rotate_left(1);
            return Ok(());
        }
        // SAFETY: the data fits, and the copy has ended before `from` is given back.
        self.context.call(|stream| unsafe {
            driver::cuMemcpyHtoDAsync_v2(self.address, from.as_ptr().cast(), size_of_val(from), stream)?;
            driver::cuStreamSynchronize(stream)
        })
    }

    fn read(&self, range: Range<usize>) -> Result<Vec<T>> {
        assert!(range.end <= self.len, "{range:?} is outside a buffer of {}", self.len);
        let mut values = vec![T::zeroed(); range.len()];
        // SAFETY: the range is inside the buffer, any bytes are a valid `T`, and the copy has ended before they are
        // used.
        self.context.download(|stream| unsafe {
            driver::cuMemcpyDtoHAsync_v2(
                values.as_mut_ptr().cast(),
                self.address(range.start),
                size_of_val(&values[..]),
                stream,
            )?;
            driver::cuStreamSynchronize(stream)
        })?;
        Ok(values)
    }
}

impl<T> Drop for DeviceBuffer<T> {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and is freed once.
        self.context.release(|| unsafe { driver::cuMemFree_v2(self.address) });
        self.context.count_freed(self.len * size_of::<T>());
    }
}

/// Pinned host memory, and the event that says when the GPU has finished reading it.
struct Staging {
    context: Arc<Context>,
    host: Handle<c_void>,
    bytes: usize,
    copied: Handle<sys::CUevent_st>,
}

impl Staging {
    fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let copied = context.new_event()?;
        let mut staging = Self { context: context.clone(), host: Handle(std::ptr::null_mut()), bytes, copied };
        // SAFETY: the memory is written before it is read, and `drop` frees it.
        staging.host =
            Handle(context.call(|_| output(|host| unsafe { driver::cuMemHostAlloc(host, bytes.max(1), 0) }))?);
        Ok(staging)
    }

    fn upload(&mut self, to: sys::CUdeviceptr, bytes: &[u8]) -> Result<()> {
        assert!(bytes.len() <= self.bytes);
        // SAFETY: the bytes fit here and at `to`, and this memory is rewritten only after its last copy has ended.
        self.context.call(|stream| unsafe {
            if driver::cuEventQuery(self.copied.0).is_err() {
                driver::cuEventSynchronize(self.copied.0)?;
            }
            std::ptr::copy_nonoverlapping(bytes.as_ptr(), self.host.0.cast(), bytes.len());
            driver::cuMemcpyHtoDAsync_v2(to, self.host.0, bytes.len(), stream)?;
            driver::cuEventRecord(self.copied.0, stream)
        })
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // SAFETY: both are ours, and are freed once.
        self.context.release(|| unsafe {
            driver::cuEventDestroy_v2(self.copied.0)?;
            if self.host.0.is_null() { Ok(()) } else { driver::cuMemFreeHost(self.host.0) }
        });
    }
}

/// Numbers stored in the backend's precision.
pub enum ComputeBuffer {
    /// The buffer of a backend in bf16.
    Bf16(DeviceBuffer<bf16>),
    /// The buffer of a backend in `f32`.
    F32(DeviceBuffer<f32>),
}

impl ComputeBuffer {
    pub(super) fn new(context: &Arc<Context>, len: usize, precision: Precision) -> Result<Self> {
        match precision {
            Precision::Bf16 => DeviceBuffer::new(context, len).map(Self::Bf16),
            _ => DeviceBuffer::new(context, len).map(Self::F32),
        }
    }

    pub(super) fn element_bytes(precision: Precision) -> usize {
        if precision == Precision::Bf16 { size_of::<bf16>() } else { size_of::<f32>() }
    }

    pub(super) fn address(&self, index: usize) -> sys::CUdeviceptr {
        match self {
            Self::Bf16(buffer) => buffer.address(index),
            Self::F32(buffer) => buffer.address(index),
        }
    }
}

impl Buffer<f32> for ComputeBuffer {
    fn capacity(&self) -> usize {
        match self {
            Self::Bf16(buffer) => buffer.len,
            Self::F32(buffer) => buffer.len,
        }
    }

    fn write(&mut self, from: &[f32]) -> Result<()> {
        match self {
            Self::Bf16(buffer) => buffer.write(&from.iter().copied().map(bf16::from_f32).collect::<Vec<_>>()),
            Self::F32(buffer) => buffer.write(from),
        }
    }

    fn read(&self, range: Range<usize>) -> Result<Vec<f32>> {
        match self {
            Self::Bf16(buffer) => Ok(buffer.read(range)?.into_iter().map(bf16::to_f32).collect()),
            Self::F32(buffer) => buffer.read(range),
        }
    }
}

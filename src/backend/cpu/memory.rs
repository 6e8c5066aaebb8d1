//! Buffers in host memory.

use std::ops::Range;

use bytemuck::Pod;
use half::bf16;

use super::Cpu;
use crate::backend::lists::HEADER;
use crate::backend::ops::At;
use crate::backend::{Buffer, List, Precision, Real};
use crate::{Error, Result};

pub fn zeroed<T: Pod>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len).map_err(|()| {
        let megabytes = len.saturating_mul(size_of::<T>()) >> 20;
        Error::Device(format!("out of memory for {megabytes} MB more: use a smaller `--batch-size` or model"))
    })
}

impl<T: Copy + Send> Buffer<T> for Vec<T> {
    fn write(&mut self, from: &[T]) -> Result<()> {
        self[..from.len()].copy_from_slice(from);
        Ok(())
    }

    fn read(&self, range: Range<usize>) -> Result<Vec<T>> {
        Ok(self[range].to_vec())
    }
}

/// Numbers that are rounded to a precision when they are stored.
pub struct Operands<F> {
    pub(super) values: Vec<F>,
    pub(super) precision: Precision,
}

impl<F: Real> Buffer<F> for Operands<F> {
    fn write(&mut self, from: &[F]) -> Result<()> {
        self.values.write(from)?;
        round(self.precision, &mut self.values[..from.len()]);
        Ok(())
    }

    fn read(&self, range: Range<usize>) -> Result<Vec<F>> {
        self.values.read(range)
    }
}

#[inline(always)]
pub fn round<F: Real>(precision: Precision, values: &mut [F]) {
    if precision == Precision::Bf16 {
        for value in values {
            *value = F::of(bf16::from_f32(value.widen() as f32).to_f64());
        }
    }
}

impl<'a, F: Real, T: Pod> List<'a, Cpu<F>, T> {
    pub(super) fn items(self) -> &'a [T] {
        let words = self.buffer[self.id.start] as usize * size_of::<T>() / size_of::<u32>();
        bytemuck::cast_slice(&self.buffer[self.id.start + HEADER..][..words])
    }
}

impl<'a, F> At<&'a Vec<F>> {
    pub(super) fn slice(self) -> &'a [F] {
        &self.buffer[self.start..]
    }
}

impl<'a, F> At<&'a Operands<F>> {
    pub(super) fn slice(self) -> &'a [F] {
        &self.buffer.values[self.start..]
    }
}

impl<'a, F> At<&'a mut Vec<F>> {
    pub(super) fn slice(self) -> &'a mut [F] {
        &mut self.buffer[self.start..]
    }
}

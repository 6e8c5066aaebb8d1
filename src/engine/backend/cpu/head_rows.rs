//! An attention head's queries, keys or values, and the forms in which its GEMMs take them.

use super::arithmetic::{Arithmetic, Matrix};
use super::kernel::{Operand, PANEL, PrefetchQueue};
use crate::engine::backend::Real;

/// One head's share of some rows of a matrix.
#[derive(Clone, Copy)]
pub struct Rows<'a, F> {
    pub values: &'a [F],
    pub stride: usize,
    pub count: usize,
    pub width: usize,
}

impl<'a, F: Real> Rows<'a, F> {
    #[inline(always)]
    pub fn row(self, index: usize) -> &'a [F] {
        &self.values[index * self.stride..][..self.width]
    }

    /// Enough scratch memory for any of the three forms below.
    pub fn packed_len(self) -> usize {
        (self.count.next_multiple_of(PANEL) + PANEL) * (self.width.next_multiple_of(PANEL) + PANEL)
    }

    /// As the left operand of dot products. Even `f32` is copied, since rows that far apart share few sets of a cache.
    pub fn left<'s>(self, arithmetic: Arithmetic, scratch: &'s mut [F]) -> Operand<'s, F> {
        arithmetic.convert_rows(self.values, self.stride, [self.count, self.width], scratch);
        Operand::new(scratch, arithmetic.words(self.width), 1)
    }

    /// As the right operand of dot products.
    pub fn right<'s>(self, arithmetic: Arithmetic, scratch: &'s mut [F]) -> Operand<'s, F> {
        arithmetic.pack(Matrix::KMajor(self.values, self.stride), [self.count, self.width], scratch)
    }

    /// As the right operand of their weighted sums.
    pub fn summed<'s>(self, arithmetic: Arithmetic, scratch: &'s mut [F]) -> Operand<'s, F> {
        arithmetic.pack(Matrix::MnMajor(self.values, self.stride), [self.width, self.count], scratch)
    }

    /// Some of the rows.
    pub fn part(self, first: usize, most: usize) -> Self {
        Self { values: &self.values[first * self.stride..], count: most.min(self.count - first), ..self }
    }

    /// Has the GEMMs fetch the next head's share of each row. The processor's own prefetching cannot follow so many.
    pub fn expect_next(self, prefetches: &mut PrefetchQueue) {
        // A short sequence's GEMMs are over before they could.
        if self.count <= PANEL {
            return;
        }
        for start in (0..self.count).map(|row| row * self.stride + self.width) {
            prefetches.add(self.values.get(start..start + self.width).unwrap_or_default());
        }
    }
}

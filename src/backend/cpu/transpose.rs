//! Products of two matrices that are both stored along the depth. The `gemm` crate would transpose one of them an
//! element at a time, which for a few hundred rows takes as long as the product.

use super::math::vectorised;
use super::matmul::{Strided, product};
use crate::backend::Real;

const SIDE: usize = 16;
/// The depth that is transposed at once, so that it stays in the second-level cache.
const DEPTH: usize = 256;

#[repr(align(64))]
struct Square<F>([F; SIDE * SIDE]);

/// Interleaves two halves, which rotates the bits of each index by one. Four rotations swap its row and column.
#[inline(always)]
fn riffle<F: Real>(from: &Square<F>, to: &mut Square<F>) {
    const HALF: usize = SIDE * SIDE / 2;
    for index in 0..HALF {
        (to.0[2 * index], to.0[2 * index + 1]) = (from.0[index], from.0[index + HALF]);
    }
    // Otherwise the compiler merges the four into one permutation of single elements.
    std::hint::black_box(to);
}

/// Transposes `rows` rows of `from`, which are `stride` apart, into the whole of `to`.
fn transpose<F: Real>(from: &[F], stride: usize, rows: usize, to: &mut [F]) {
    let columns = to.len() / rows;
    let [mut square, mut other] = [(); 2].map(|()| Square([F::zero(); SIDE * SIDE]));
    vectorised!(for row in (0..rows).step_by(SIDE) {
        for column in (0..columns).step_by(SIDE) {
            let (from, to) = (&from[row * stride + column..], &mut to[column * rows + row..]);
            if row + SIDE > rows || column + SIDE > columns {
                for down in 0..SIDE.min(rows - row) {
                    (0..SIDE.min(columns - column))
                        .for_each(|across| to[across * rows + down] = from[down * stride + across]);
                }
                continue;
            }
            for line in 0..SIDE {
                square.0[line * SIDE..][..SIDE].copy_from_slice(&from[line * stride..][..SIDE]);
            }
            for _ in 0..2 {
                riffle(&square, &mut other);
                riffle(&other, &mut square);
            }
            for line in 0..SIDE {
                to[line * rows..][..SIDE].copy_from_slice(&square.0[line * SIDE..][..SIDE]);
            }
        }
    });
}

/// Writes `left·rightᵀ` to `output`, whose rows are `width` wide. The operands' rows are `depth` wide.
pub fn product_along_depth<F: Real>(output: &mut [F], width: usize, left: &[F], right: &[F], depth: usize) {
    let rows = output.len() / width;
    if 2 * rows < width {
        // The other way round there is less to transpose.
        let mut flipped = vec![F::zero(); output.len()];
        product_along_depth(&mut flipped, rows, right, left, depth);
        return transpose(&flipped, rows, width, output);
    }
    let mut transposed = vec![F::zero(); DEPTH.min(depth) * width];
    for first in (0..depth).step_by(DEPTH) {
        let part = DEPTH.min(depth - first);
        transpose(&right[first..], depth, width, &mut transposed[..part * width]);
        product(
            output,
            width,
            Strided::rows(&left[first..], depth),
            Strided::rows(&transposed, width),
            part,
            first > 0,
        );
    }
}

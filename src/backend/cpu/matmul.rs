//! Matrix products, on the `gemm` crate. Each call is single-threaded, and the tasks are cut here.

use rayon::prelude::*;

use super::{Cpu, linear};
use crate::backend::Real;
use crate::backend::ops::{Destination, WeightGradient, WeightShape};

pub const GRADIENT_PARTS: usize = 8;
/// The rows that a weight gradient takes in at once, so that both operands stay in the second-level cache.
pub const GRADIENT_DEPTH: usize = 256;

/// A matrix whose element (i, j) is `values[i * steps[0] + j * steps[1]]`.
#[derive(Clone, Copy)]
pub struct Strided<'a, F> {
    values: &'a [F],
    steps: [usize; 2],
}

impl<'a, F> Strided<'a, F> {
    pub fn rows(values: &'a [F], stride: usize) -> Self {
        Self { values, steps: [stride, 1] }
    }

    pub fn columns(values: &'a [F], stride: usize) -> Self {
        Self { values, steps: [1, stride] }
    }

    fn holds(&self, rows: usize, columns: usize) -> bool {
        (rows - 1) * self.steps[0] + (columns - 1) * self.steps[1] < self.values.len()
    }
}

/// Writes, or adds, `left·right` to the rows of `output`, each `width` wide. `depth` is not zero.
pub fn product<F: Real>(output: &mut [F], width: usize, left: Strided<F>, right: Strided<F>, depth: usize, add: bool) {
    let rows = output.len() / width;
    if rows == 0 {
        return;
    }
    assert!(left.holds(rows, depth) && right.holds(depth, width), "an operand is smaller than its shape");
    let ([left_row, left_column], [right_row, right_column]) = (left.steps, right.steps);
    // SAFETY: the assertion bounds every element read, and the output is `rows * width` exclusive elements.
    unsafe {
        gemm::gemm(
            rows,
            width,
            depth,
            output.as_mut_ptr(),
            1,
            width as isize,
            add,
            left.values.as_ptr(),
            left_column as isize,
            left_row as isize,
            right.values.as_ptr(),
            right_column as isize,
            right_row as isize,
            F::one(),
            F::one(),
            false,
            false,
            false,
            gemm::Parallelism::None,
        );
    }
}

pub fn weight_gradient<F: Real>(op: WeightGradient<Cpu<F>>) {
    let WeightShape { outputs, inputs, groups } = op.shape;
    let rows = op.rows.items().len();
    let partials = match op.destination {
        Destination::Partials(partials) => partials,
        Destination::Gradients { gradients, weight, bias, accumulate } => {
            let [weight, bias] = gradients
                .get_disjoint_mut([weight..weight + outputs * inputs, bias..bias + outputs])
                .expect("a layer's weight and bias lie apart among the parameters");
            let operands = [&op.output_gradient.values[..rows * outputs], &op.input.values[..rows * inputs]];
            return linear::gradients(op.shape, operands, weight, bias, accumulate);
        }
    };
    let share = rows.div_ceil(partials.parts);
    partials.values.par_chunks_mut(outputs * inputs).enumerate().with_max_len(1).for_each(|(task, sum)| {
        let (first, group) = (task / groups * share, task % groups);
        let end = rows.min(first + share);
        if first >= end {
            sum.fill(F::zero());
        }
        for row in (first..end).step_by(GRADIENT_DEPTH) {
            let block = row * groups + group;
            let left = Strided::columns(&op.output_gradient.values[block * outputs..], groups * outputs);
            let right = Strided::rows(&op.input.values[block * inputs..], groups * inputs);
            product(sum, inputs, left, right, GRADIENT_DEPTH.min(end - row), row > first);
        }
    });
}

//! Matrix products, on the `gemm` crate. Each call is single-threaded.

use crate::backend::Real;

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

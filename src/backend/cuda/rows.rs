//! Launches `kernels/rows.cu`.

use super::Cuda;
use super::kernel::{In, ListOf, Module, Operand, Out};
use super::launch::Launch;
use crate::backend::ops::{MoveRows, Movement, padded};
use crate::backend::records::shared_struct;

const THREADS: usize = 256;

shared_struct! {
    /// The movement says which one matrix is written.
    struct MoveArguments {
        rows: In<ListOf<u32>>,
        large: Out<Operand>,
        small: Out<Operand>,
        wide: Out<f32>,
        movement: u32,
    }
}

pub fn move_rows(op: MoveRows<Cuda>) -> Launch {
    let (movement, large, small, wide) = match op.movement {
        Movement::Take { large, small } => (0, In::from(large).cast(), small.into(), Out::NULL),
        Movement::AddBack { small, large } => (1, large.into(), In::from(small).cast(), Out::NULL),
        Movement::Widen { large, small } => (2, In::from(large).cast(), Out::NULL, small.into()),
        Movement::Narrow { small, large } => (3, large.into(), Out::NULL, In::from(small).cast()),
    };
    let module = Module::new("rows", MoveArguments::declaration, &[("THREADS", THREADS), ("WIDTH", op.width)]);
    let blocks = (op.rows.id.capacity * padded(op.width) / 8).div_ceil(THREADS);
    Launch::new(
        module,
        c"move_rows",
        blocks,
        THREADS,
        MoveArguments { rows: op.rows.into(), large, small, wide, movement },
    )
}

//! Launches `kernels/gemm.cu`, which runs on every GPU and in both precisions.

use super::{GemmArguments, Orientation};
use crate::backend::Backend;
use crate::backend::cuda::Cuda;
use crate::backend::cuda::kernel::Module;
use crate::backend::cuda::launch::Launch;
use crate::backend::ops::WeightShape;

const TILE_M: usize = 128;
const WARPS_M: usize = 4;
const WARPS_N: usize = 2;
const THREADS: usize = WARPS_M * WARPS_N * 32;
/// More parts than this cost more to add up than they save.
const MOST_PARTS: usize = 32;

/// The narrowest tile that needs no more tiles than the widest would. Few widths are offered, since each is compiled.
fn tile_width(columns: usize) -> usize {
    [64, 112].into_iter().find(|&width| columns.div_ceil(width) == columns.div_ceil(128)).unwrap_or(128)
}

fn tiles(rows: usize, columns: usize) -> usize {
    rows.div_ceil(TILE_M) * columns.div_ceil(tile_width(columns))
}

/// Enough parts to give every multiprocessor a block.
pub fn gradient_parts(cuda: &Cuda, shape: WeightShape, groups: usize) -> usize {
    (cuda.gpu.multiprocessors / (tiles(shape.outputs, shape.inputs) * groups)).clamp(1, MOST_PARTS)
}

pub fn launch(cuda: &Cuda, orientation: Orientation, groups: usize, arguments: GemmArguments) -> Launch {
    let tile_n = tile_width(arguments.columns as usize);
    let element = cuda.operand_bytes();
    let slice_bytes =
        |extent: usize, along| if along { extent * (128 + 16) } else { 128 / element * (extent * element + 16) };
    let along_depth = orientation.along_depth();
    let stage_bytes = slice_bytes(TILE_M, along_depth[0]) + slice_bytes(tile_n, along_depth[1]);
    // A third stage is worth having unless it is what keeps a second block off the multiprocessor.
    let blocks_resident = |stages: usize| (cuda.gpu.shared_bytes / (stages * stage_bytes + 1024)).min(2);
    let stages = if blocks_resident(3) == blocks_resident(2) { 3 } else { 2 };
    let sizes = [
        ("PASS", orientation as usize),
        ("TILE_M", TILE_M),
        ("TILE_N", tile_n),
        ("WARPS_M", WARPS_M),
        ("WARPS_N", WARPS_N),
        ("STAGES", stages),
        ("SHARED_BYTES", stages * stage_bytes),
    ];
    let blocks = tiles(arguments.rows as usize, arguments.columns as usize);
    Launch::new(Module::new("gemm", GemmArguments::declaration, &sizes), c"gemm", blocks, THREADS, arguments)
        .with_shared_bytes(stages * stage_bytes)
        .with_grid_y_z(arguments.parts as usize, groups)
}

//! Launches `kernels/gemm.cu`.

use super::Cuda;
use super::kernel::{In, ListOf, Module, Operand, Out};
use super::launch::Launch;
use crate::backend::ops::{Matmul, Pass, WeightGradient, WeightShape};
use crate::backend::records::shared_struct;

const TILE_M: usize = 128;
const WARPS_M: usize = 4;
const WARPS_N: usize = 2;
const THREADS: usize = WARPS_M * WARPS_N * 32;
/// More parts than this cost more to add up than they save.
const MOST_PARTS: usize = 32;

shared_struct! {
    struct GemmArguments {
        counted: In<ListOf<u32>>,
        a: In<Operand>,
        b: In<Operand>,
        c: Out<Operand>,
        partials: Out<f32>,
        rows: u32,
        columns: u32,
        depth: u32,
        a_stride: u32,
        b_stride: u32,
    }
}

/// The narrowest tile that needs no more tiles than the widest would. Few widths are offered, since each is compiled.
fn tile_width(columns: usize) -> usize {
    [64, 112].into_iter().find(|&width| columns.div_ceil(width) == columns.div_ceil(128)).unwrap_or(128)
}

fn tiles(rows: usize, columns: usize) -> usize {
    rows.div_ceil(TILE_M) * columns.div_ceil(tile_width(columns))
}

/// `along_depth` says whether A's and B's neighbours in memory are neighbours in the sum.
fn launch(cuda: &Cuda, along_depth: [bool; 2], split_depth: bool, rows: usize, arguments: GemmArguments) -> Launch {
    let tile_n = tile_width(arguments.columns as usize);
    let element = cuda.operand_bytes();
    let slice_bytes =
        |extent: usize, along| if along { extent * (128 + 16) } else { 128 / element * (extent * element + 16) };
    let stage_bytes = slice_bytes(TILE_M, along_depth[0]) + slice_bytes(tile_n, along_depth[1]);
    // A third stage is worth having unless it is what keeps a second block off the multiprocessor.
    let blocks_resident = |stages: usize| (cuda.gpu.shared_bytes / (stages * stage_bytes + 1024)).min(2);
    let stages = if blocks_resident(3) == blocks_resident(2) { 3 } else { 2 };
    let sizes = [
        ("TILE_M", TILE_M),
        ("TILE_N", tile_n),
        ("WARPS_M", WARPS_M),
        ("WARPS_N", WARPS_N),
        ("STAGES", stages),
        ("SHARED_BYTES", stages * stage_bytes),
        ("A_ALONG_DEPTH", along_depth[0].into()),
        ("B_ALONG_DEPTH", along_depth[1].into()),
        ("SPLIT_DEPTH", split_depth.into()),
    ];
    let (module, blocks) =
        (Module::new("gemm", GemmArguments::declaration, &sizes), tiles(rows, arguments.columns as usize));
    Launch::new(module, c"gemm", blocks, THREADS, arguments).with_shared_bytes(stages * stage_bytes)
}

pub fn matmul(cuda: &Cuda, op: Matmul<Cuda>) -> Launch {
    let (depth, columns) = op.widths();
    let arguments = GemmArguments {
        counted: op.rows.into(),
        a: op.input.into(),
        b: op.weight.into(),
        c: op.output.into(),
        partials: Out::NULL,
        rows: 0,
        columns: columns as u32,
        depth: depth as u32,
        a_stride: depth as u32,
        b_stride: op.shape.inputs as u32,
    };
    launch(cuda, [true, op.pass == Pass::Forward], false, op.rows.id.capacity, arguments)
}

/// Enough parts to give every multiprocessor a block.
pub fn gradient_parts(cuda: &Cuda, shape: WeightShape) -> usize {
    (cuda.gpu.multiprocessors / (tiles(shape.outputs, shape.inputs) * shape.groups)).clamp(1, MOST_PARTS)
}

pub fn weight_gradient(cuda: &Cuda, op: WeightGradient<Cuda>) -> Launch {
    let WeightShape { outputs, inputs, groups } = op.shape;
    let arguments = GemmArguments {
        counted: op.rows.into(),
        a: op.output_gradient.into(),
        b: op.input.into(),
        c: Out::NULL,
        partials: (&mut op.partials.values).into(),
        rows: outputs as u32,
        columns: inputs as u32,
        depth: 0,
        a_stride: (groups * outputs) as u32,
        b_stride: (groups * inputs) as u32,
    };
    launch(cuda, [false, false], true, outputs, arguments).with_grid_y_z(op.partials.parts, groups)
}

//! Chooses a tile for `kernels/gemm_hopper.cu`, and launches it.

use std::mem::MaybeUninit;

use cudarc::driver::sys;

use super::{GemmArguments, Orientation};
use crate::Result;
use crate::backend::cuda::Cuda;
use crate::backend::cuda::kernel::{In, Module, Operand};
use crate::backend::cuda::launch::Launch;
use crate::backend::records::shared_struct;

/// The depth of a slice, and the operands in a swizzled line of shared memory.
pub const SLICE: usize = 64;
const OPERAND_BYTES: usize = 2;
const GROUP_THREADS: usize = 128;
const MOST_STAGES: usize = 8;
/// Shared memory besides the stages: room for eight warps to regroup their results, and the barriers.
const OTHER_SHARED_BYTES: usize = 8 * 16 * 144 + 256;

// What an H100's multiprocessor does in a cycle. These are estimates, not measured on a GPU, and only rank the plans.
const MULTIPLY_ADDS: usize = 2048;
const FETCHED_BYTES: usize = 48;
const WRITTEN_BYTES: usize = 24;
const LAUNCH_CYCLES: usize = 4000;

shared_struct! {
    /// The driver's opaque description of a matrix and of the boxes that are copied from it.
    #[repr(align(64))]
    struct TensorMap {
        words: [u32; 32],
    }
}

shared_struct! {
    struct HopperArguments {
        a: TensorMap,
        b: TensorMap,
        product: GemmArguments,
    }
}

fn declarations() -> String {
    GemmArguments::declaration() + &TensorMap::declaration() + &HopperArguments::declaration()
}

/// One compiled form of the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    pub orientation: Orientation,
    pub tile: [usize; 2],
}

impl Variant {
    pub fn all(orientation: Orientation) -> [Self; 3] {
        let tiles = match orientation {
            Orientation::Gradient => [[192, 192], [128, 256], [128, 128]],
            _ => [[128, 192], [64, 128], [64, 64]],
        };
        tiles.map(|tile| Self { orientation, tile })
    }

    fn stage_bytes(self) -> usize {
        (self.tile[0] + self.tile[1]) * SLICE * OPERAND_BYTES
    }

    fn tiles(self, arguments: &GemmArguments) -> usize {
        (arguments.rows as usize).div_ceil(self.tile[0]) * (arguments.columns as usize).div_ceil(self.tile[1])
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub variant: Variant,
    /// How many parts the depth is cut into.
    pub parts: usize,
    pub most_blocks: usize,
}

impl Plan {
    /// The plan that should be quickest for a batch that fills its capacity.
    pub fn choose(orientation: Orientation, arguments: &GemmArguments, most_parts: usize, most_blocks: usize) -> Self {
        let variants = Variant::all(orientation);
        let plans = (1..=most_parts).flat_map(|parts| variants.map(|variant| Self { variant, parts, most_blocks }));
        let quickest = plans.min_by_key(|plan| plan.cycles(arguments));
        quickest.unwrap_or(Self { variant: variants[0], parts: 1, most_blocks })
    }

    fn cycles(self, arguments: &GemmArguments) -> usize {
        let Self { variant, parts, most_blocks } = self;
        let (area, works) = (variant.tile[0] * variant.tile[1], variant.tiles(arguments) * parts);
        let slice = (area * SLICE / MULTIPLY_ADDS).max(variant.stage_bytes() / FETCHED_BYTES);
        let (rounds, slices) = (works.div_ceil(most_blocks), (arguments.depth as usize).div_ceil(SLICE * parts));
        // Only a gradient's results are written with the tensor cores idle in every round.
        let written = if variant.orientation == Orientation::Gradient { rounds * area * 4 } else { area * 2 };
        let adding = if parts == 1 { 0 } else { LAUNCH_CYCLES + works * area * 4 / (most_blocks * WRITTEN_BYTES) };
        rounds * slices * slice + written / WRITTEN_BYTES + adding
    }
}

/// For an operand with `indices` rows or columns of the result, of which a tile takes `extent`.
fn tensor_map(
    cuda: &Cuda,
    matrix: In<Operand>,
    along_depth: bool,
    [indices, depth]: [u32; 2],
    extent: usize,
) -> Result<TensorMap> {
    let (width, height, lines) = if along_depth { (depth, indices, extent) } else { (indices, depth, SLICE) };
    // The driver refuses an empty matrix, from which nothing is copied anyway.
    let (sizes, stride) = ([width, height.max(1)].map(u64::from), [u64::from(width) * OPERAND_BYTES as u64]);
    let (shape, steps, mut map) = ([SLICE as u32, lines as u32], [1; 2], MaybeUninit::<sys::CUtensorMap>::zeroed());
    // SAFETY: each array has the length that two dimensions call for, the address is only recorded, and any bits are a
    // valid map.
    let map = cuda.context.call(|_| unsafe {
        sys::cuTensorMapEncodeTiled(
            map.as_mut_ptr(),
            sys::CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
            2,
            matrix.address() as *mut _,
            sizes.as_ptr(),
            stride.as_ptr(),
            shape.as_ptr(),
            steps.as_ptr(),
            sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
            sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        .result()
        .map(|()| map.assume_init())
    })?;
    Ok(TensorMap { words: bytemuck::cast(map.opaque) })
}

/// The matrices are dense, and of one group.
pub fn launch(cuda: &Cuda, plan: Plan, product: GemmArguments) -> Result<Launch> {
    let Variant { orientation, tile: [tile_m, tile_n] } = plan.variant;
    let groups = if orientation == Orientation::Gradient { tile_m / 64 } else { 2 };
    let stage_bytes = plan.variant.stage_bytes();
    let stages = ((cuda.gpu.shared_bytes - OTHER_SHARED_BYTES) / stage_bytes).min(MOST_STAGES);
    let shared_bytes = stages * stage_bytes + OTHER_SHARED_BYTES;
    let sizes = [
        ("PASS", orientation as usize),
        ("TILE_M", tile_m),
        ("TILE_N", tile_n),
        ("GROUPS", groups),
        ("STAGES", stages),
        ("SHARED_BYTES", shared_bytes),
    ];
    let along_depth = orientation.along_depth();
    let arguments = HopperArguments {
        a: tensor_map(cuda, product.a, along_depth[0], [product.rows, product.depth], tile_m)?,
        b: tensor_map(cuda, product.b, along_depth[1], [product.columns, product.depth], tile_n)?,
        product,
    };
    let (module, blocks) =
        (Module::new("gemm_hopper", declarations, &sizes), plan.variant.tiles(&product) * plan.parts);
    let launch =
        Launch::new(module, c"gemm_hopper", blocks.min(plan.most_blocks), (groups + 1) * GROUP_THREADS, arguments);
    Ok(launch.with_shared_bytes(shared_bytes))
}

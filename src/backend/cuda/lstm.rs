//! Launches `kernels/lstm.cu`, and lays its weights out.

use super::Cuda;
use super::kernel::{In, ListOf, Module, Operand, Out};
use super::launch::Launch;
use crate::backend::Precision;
use crate::backend::ops::{Lstm, LstmBackward, LstmLayout, LstmShape};
use crate::backend::records::{CType, Span, shared_struct};
use crate::{Error, Result};

/// With no more warps than this, each thread may have all 255 registers.
const MOST_WARPS: usize = 8;
/// The numbers in a block of weights, 16 units by 16 of the depth.
const BLOCK: usize = 256;
/// Room for the kernels' static shared memory.
const STATIC_BYTES: usize = 64;

shared_struct! {
    struct LstmArguments {
        sequences: In<ListOf<Span>>,
        tickets: Out<u32>,
        recurrent: In<Operand>,
        gates: Out<Operand>,
        cells: Out<f32>,
        states: Out<Operand>,
        output: Out<Operand>,
    }
}

shared_struct! {
    struct LstmBackwardArguments {
        sequences: In<ListOf<Span>>,
        tickets: Out<u32>,
        recurrent: In<Operand>,
        cells: In<f32>,
        output_gradient: In<Operand>,
        gates: Out<Operand>,
    }
}

/// The unit and the depth of each number in a block of weights, where group g of lanes owns units 2g and 2g + 1.
fn weight_block(precision: Precision) -> impl Iterator<Item = (usize, usize)> {
    (0..BLOCK).map(move |index| match precision {
        // Each lane's four registers of `mma`'s first operand.
        Precision::Bf16 => {
            let (group, member, register) = (index / 32, index / 8 % 4, index / 2 % 4);
            (2 * group + register % 2, register / 2 * 8 + 2 * member + index % 2)
        }
        // For each two of the depth, each group's two units at one and then at the other.
        Precision::F32 => (2 * (index / 4 % 8) + index % 2, index / 32 * 2 + index / 2 % 2),
    })
}

fn groups(shape: LstmShape) -> usize {
    shape.hidden.div_ceil(16)
}

/// The rounds of four blocks that each group of units has, forward and backward.
fn rounds(shape: LstmShape) -> [usize; 2] {
    [shape.state().div_ceil(16), groups(shape)]
}

pub fn layout(shape: LstmShape, precision: Precision) -> LstmLayout {
    let (hidden, mut recurrent) = (shape.hidden, Vec::new());
    for (pass, rounds) in rounds(shape).into_iter().enumerate() {
        for block in 0..groups(shape) * rounds * 4 {
            let (group, round, which) = (block / 4 / rounds, block / 4 % rounds, block % 4);
            recurrent.extend(weight_block(precision).map(|(unit, depth)| {
                let unit = 16 * group + unit;
                let (gate, state) = if pass == 0 {
                    (4 * unit + which, 16 * round + depth)
                } else {
                    (64 * round + 16 * which + depth, unit)
                };
                (unit < hidden && gate < 4 * hidden && state < hidden + 2).then_some((gate, state))
            }));
        }
    }
    let gate_rows =
        (0..shape.gates()).map(|gate| (gate / 4 < hidden).then_some(gate % 4 * hidden + gate / 4)).collect();
    LstmLayout { gate_rows, recurrent }
}

/// Where the weights stay during a launch; the order is that of the kernel's `Residence`.
#[derive(Clone, Copy, PartialEq)]
enum Residence {
    Registers,
    Shared,
    Streamed,
}

struct Plan {
    shape: LstmShape,
    residence: Residence,
    octets: usize,
    /// Forward and backward.
    shared_bytes: [usize; 2],
}

impl Plan {
    /// The closest home for the weights that this GPU has room for.
    fn new(cuda: &Cuda, shape: LstmShape) -> Result<Self> {
        let (element, groups, rounds) = (cuda.operand_bytes(), groups(shape), rounds(shape));
        let choices = [
            (Residence::Registers, 1, cuda.precision == Precision::Bf16 && groups <= MOST_WARPS),
            (Residence::Shared, 1, true),
            (Residence::Streamed, 2, cuda.precision == Precision::Bf16 && groups <= 4 * MOST_WARPS),
            (Residence::Streamed, 1, true),
        ];
        let plans = choices.into_iter().filter(|choice| choice.2).map(|(residence, octets, _)| {
            let rows = |columns: usize| 8 * octets * (columns * element + 16);
            let weights = rounds
                .map(|rounds| usize::from(residence == Residence::Shared) * groups * rounds * 4 * BLOCK * element);
            Self {
                shape,
                residence,
                octets,
                shared_bytes: [2 * rows(16 * rounds[0]) + weights[0], rows(64 * groups) + weights[1]],
            }
        });
        plans.into_iter().find(|plan| plan.shared_bytes.iter().all(|bytes| bytes + STATIC_BYTES <= cuda.gpu.shared_bytes)).ok_or_else(|| {
            let (name, hidden) = (&cuda.gpu.name, shape.hidden);
            Error::Device(format!("{name} has too little shared memory for a hidden size of {hidden}: use a smaller one, or `--precision bf16`"))
        })
    }

    fn launch(&self, cuda: &Cuda, backward: bool, sequences: usize, arguments: impl CType + Send + 'static) -> Launch {
        let groups = groups(self.shape);
        let warps = groups.div_ceil(groups.div_ceil(MOST_WARPS));
        let sizes = [
            ("HIDDEN", self.shape.hidden),
            ("WARPS", warps),
            ("OCTETS", self.octets),
            ("RESIDENCE", self.residence as usize),
            ("FORWARD_SHARED_BYTES", self.shared_bytes[0]),
            ("BACKWARD_SHARED_BYTES", self.shared_bytes[1]),
        ];
        let module =
            Module::new("lstm", || LstmArguments::declaration() + &LstmBackwardArguments::declaration(), &sizes);
        // Small blocks fit several to a multiprocessor, where they hide each other's latency.
        let resident = cuda.gpu.multiprocessors * (MOST_WARPS / warps);
        let each_direction = sequences.div_ceil(8 * self.octets).min(resident / 2).max(1);
        let kernel = if backward { c"lstm_backward" } else { c"lstm" };
        Launch::new(module, kernel, 2 * each_direction, 32 * warps, arguments)
            .with_shared_bytes(self.shared_bytes[usize::from(backward)])
    }
}

pub fn forward(cuda: &Cuda, op: Lstm<Cuda>) -> Result<Launch> {
    let (cells, states) = match op.history {
        Some(history) => ((&mut history.cells).into(), (&mut history.states).into()),
        None => (Out::NULL, Out::NULL),
    };
    let arguments = LstmArguments {
        sequences: op.sequences.into(),
        tickets: In::from(&cuda.tickets).cast(),
        recurrent: op.recurrent.into(),
        gates: op.gates.into(),
        cells,
        states,
        output: op.output.into(),
    };
    Ok(Plan::new(cuda, op.shape)?.launch(cuda, false, op.sequences.id.capacity, arguments))
}

pub fn backward(cuda: &Cuda, op: LstmBackward<Cuda>) -> Result<Launch> {
    let arguments = LstmBackwardArguments {
        sequences: op.sequences.into(),
        tickets: In::from(&cuda.tickets).cast(),
        recurrent: op.recurrent.into(),
        cells: op.cells.into(),
        output_gradient: op.output_gradient.into(),
        gates: op.gates.into(),
    };
    Ok(Plan::new(cuda, op.shape)?.launch(cuda, true, op.sequences.id.capacity, arguments))
}

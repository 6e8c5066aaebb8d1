//! Launches `kernels/embedding.cu`.

use super::Cuda;
use super::kernel::{In, ListOf, Module, Operand, Out};
use super::launch::Launch;
use crate::backend::ops::{Embed, EmbedBackward, padded};
use crate::backend::records::{Dropout, Step, Word, shared_struct};

const THREADS: usize = 256;

shared_struct! {
    struct EmbedArguments {
        words: In<ListOf<u32>>,
        step: In<ListOf<Step>>,
        table: In<f32>,
        output: Out<Operand>,
        dropout: Dropout,
    }
}

shared_struct! {
    struct EmbedBackwardArguments {
        words: In<ListOf<Word>>,
        positions: In<ListOf<u32>>,
        step: In<ListOf<Step>>,
        output_gradient: In<Operand>,
        table_gradient: Out<f32>,
        dropout: Dropout,
    }
}

fn module(width: usize, lookups: usize) -> Module {
    let declarations = || EmbedArguments::declaration() + &EmbedBackwardArguments::declaration();
    Module::new(
        "embedding",
        declarations,
        &[("THREADS", THREADS), ("WIDTH", width), ("LOOKUPS", lookups), ("FREQUENT", Word::FREQUENT as usize)],
    )
}

pub fn forward(op: Embed<Cuda>) -> Launch {
    let blocks = (op.words.id.capacity / op.lookups * padded(op.width) / 8).div_ceil(THREADS);
    let arguments = EmbedArguments {
        words: op.words.into(),
        step: op.step.into(),
        table: op.table.into(),
        output: op.output.into(),
        dropout: op.dropout,
    };
    Launch::new(module(op.width, op.lookups), c"embed", blocks, THREADS, arguments)
}

pub fn backward(cuda: &Cuda, op: EmbedBackward<Cuda>) -> Launch {
    let blocks = (op.positions.id.capacity * padded(op.width) / 8).div_ceil(THREADS).min(4 * cuda.gpu.multiprocessors);
    let arguments = EmbedBackwardArguments {
        words: op.words.into(),
        positions: op.positions.into(),
        step: op.step.into(),
        output_gradient: op.output_gradient.into(),
        table_gradient: op.table_gradient.into(),
        dropout: op.dropout,
    };
    Launch::new(module(op.width, op.lookups), c"embed_backward", blocks, THREADS, arguments)
}

//! Launches `kernels/adam.cu`.

use super::Cuda;
use super::kernel::{In, ListOf, Module, Out};
use super::launch::Launch;
use crate::backend::ops::Adam;
use crate::backend::records::{Step, shared_struct};

const THREADS: usize = 256;

shared_struct! {
    struct AdamArguments {
        step: In<ListOf<Step>>,
        parameters: Out<f32>,
        gradients: Out<f32>,
        means: Out<f32>,
        variances: Out<f32>,
        len: u32,
        mean_rate: f32,
        variance_rate: f32,
        epsilon: f32,
        decay: f32,
    }
}

pub fn step(op: Adam<Cuda>) -> Launch {
    let [mean_rate, variance_rate] = op.betas.map(|beta| (1.0 - beta) as f32);
    let arguments = AdamArguments {
        step: op.step.into(),
        parameters: op.parameters.into(),
        gradients: op.gradients.into(),
        means: op.means.into(),
        variances: op.variances.into(),
        len: op.len as u32,
        mean_rate,
        variance_rate,
        epsilon: op.epsilon as f32,
        decay: op.decay as f32,
    };
    let module = Module::new("adam", AdamArguments::declaration, &[("THREADS", THREADS)]);
    Launch::new(module, c"adam", op.len.div_ceil(4 * THREADS), THREADS, arguments)
}

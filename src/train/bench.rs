//! Times training steps, and exports what it ran so that PyTorch can run the same.

use std::path::Path;
use std::time::Instant;

use serde::Serialize;
use serde_json::json;

use super::task::Task;
use super::{Settings, Trainer};
use crate::backend::{Backend, Device, Precision, on_device};
use crate::data::{Document, Schedule};
use crate::models::conditional::{Backprop, Batch, Batcher, Capacity, Config, self_check};
use crate::models::folder::{WEIGHTS, write_json, write_weights};
use crate::{Error, Result};

/// How much to time.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "cli", derive(clap::Args), command(next_help_heading = "Timing"))]
pub struct Plan {
    /// Different batches to cycle through
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", default_value_t = 16))]
    pub batches: usize,
    /// Steps in each timed run [default: 16 on the CPU, 512 on a GPU]
    #[cfg_attr(feature = "cli", arg(long, value_name = "N"))]
    pub steps: Option<usize>,
    /// Timed runs
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", default_value_t = 7))]
    pub repeats: usize,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    /// Times `repeats` runs of `count` things each, in milliseconds for one thing.
    fn time(repeats: usize, count: usize, mut run: impl FnMut() -> Result<()>) -> Result<Self> {
        let time = |_| {
            let start = Instant::now();
            run().map(|()| start.elapsed().as_secs_f64() * 1e3 / count as f64)
        };
        let mut times = (0..repeats).map(time).collect::<Result<Vec<f64>>>()?;
        times.sort_by(f64::total_cmp);
        Ok(Self {
            median: (times[repeats / 2] + times[(repeats - 1) / 2]) / 2.0,
            min: times[0],
            max: times[repeats - 1],
        })
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Timing {
    pub workload: &'static str,
    pub device: String,
    pub precision: Precision,
    pub threads: Option<usize>,
    pub config: Config,
    pub batch_size: usize,
    pub tokens_per_step: usize,
    /// By the wall clock, with each batch's upload.
    pub step_ms: Spread,
    /// The host's time to make one batch, which training spends on another thread.
    pub prepare_ms: f64,
    /// Of the first batch, at the initial weights, without dropout.
    pub loss: f64,
    pub peak_host_bytes: Option<usize>,
    pub device_bytes: Option<usize>,
}

/// Times workload W1. `export` is a folder for the initial weights and the batches.
pub fn conditional_step(
    device: &Device,
    documents: &[Document],
    settings: &Settings,
    plan: Plan,
    export: Option<&Path>,
) -> Result<Timing> {
    let (threads, default_steps) = match device {
        Device::Cpu(cpu) => (Some(cpu.threads()), 16),
        Device::Cuda(_) => (None, 512),
    };
    let steps = plan.steps.unwrap_or(default_steps);
    if [plan.batches, steps, plan.repeats].contains(&0) {
        return Err(Error::Settings("`--batches`, `--steps` and `--repeats` must each be at least 1".into()));
    }
    let task = Task::new(documents, settings)?;
    // Batches run on from one epoch into the next, so that all are full.
    let mut order =
        Schedule { samples: task.train.samples.len(), batch_size: settings.batch_size, seed: settings.seed }
            .epochs()
            .flatten();
    let indexes: Vec<Vec<usize>> =
        (0..plan.batches).map(|_| order.by_ref().take(settings.batch_size).collect()).collect();
    let (mut batcher, mut batches) = (Batcher::new(&task.config), Vec::new());
    let prepare = Spread::time(plan.repeats, plan.batches, || {
        batches.clear();
        indexes.iter().try_for_each(|batch| batcher.for_training(&task.train, batch).map(|batch| batches.push(batch)))
    })?;

    if let Some(folder) = export {
        let samples: Vec<Vec<_>> =
            indexes.iter().map(|batch| batch.iter().map(|&index| task.train.word_ids(index)).collect()).collect();
        let (objective, learning_rate, l2) =
            (settings.objective, settings.optimizer.learning_rate, settings.optimizer.l2);
        let workload = json!({"config": task.config, "objective": objective, "learning_rate": learning_rate, "l2": l2, "batches": samples});
        write_json(&folder.join("workload.json"), &workload)?;
    }
    let loss = on_device!(device, backend => initial_loss(backend, &task, settings, &batches[0], export))?;
    let step_ms = on_device!(device, backend => time_steps(backend, &task, settings, &batches, steps, plan.repeats))?;
    Ok(Timing {
        workload: "W1",
        device: device.name(),
        precision: device.precision(),
        threads,
        batch_size: settings.batch_size,
        tokens_per_step: batches.iter().map(|batch| batch.size().words).sum::<usize>() / batches.len(),
        step_ms,
        prepare_ms: prepare.median,
        loss,
        peak_host_bytes: peak_host_bytes(),
        device_bytes: on_device!(device, backend => backend.peak_bytes()),
        config: task.config,
    })
}

fn initial_loss<B: Backend<Real = f32>>(
    backend: &B,
    task: &Task,
    settings: &Settings,
    batch: &Batch,
    export: Option<&Path>,
) -> Result<f64> {
    self_check(backend, &task.config)?;
    let model = task.initial_model(backend, &Config { dropout: 0.0, ..task.config })?;
    if let Some(folder) = export {
        write_weights(&folder.join(WEIGHTS), model.layout(), &model.read_parameters()?)?;
    }
    Ok(Backprop::once(backend, &model, settings.objective, batch)?.0)
}

fn time_steps<B: Backend<Real = f32>>(
    backend: &B,
    task: &Task,
    settings: &Settings,
    batches: &[Batch],
    steps: usize,
    repeats: usize,
) -> Result<Spread> {
    let capacity = batches.iter().map(Batch::size).fold(Capacity::default(), Capacity::max);
    let model = task.initial_model(backend, &task.config)?;
    let mut trainer = Trainer::new(backend, model, settings.objective, settings.optimizer, capacity, settings.seed)?;
    let mut batches = batches.iter().cycle();
    let mut run = || {
        batches.by_ref().take(steps).try_for_each(|batch| trainer.step(backend, batch))?;
        trainer.loss().map(drop)
    };
    // The first run compiles, captures and warms up.
    run()?;
    Spread::time(repeats, steps, run)
}

/// The process's peak resident memory, where the system tells it.
fn peak_host_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kilobytes.parse::<usize>().ok()? * 1024)
}

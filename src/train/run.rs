//! A whole run: train, keep the best epoch, test it, save it.

use std::path::Path;
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::{Map, Value};

use super::metrics::Scores;
use super::{Recipe, Task, Trainer};
use crate::backend::{Backend, Buffer, Device, Precision, on_device};
use crate::data::Schedule;
use crate::models::folder::{FILES, METRICS, WEIGHTS, write_json, write_weights};
use crate::models::{Batcher, Capacity, Inference, self_check};
use crate::{Error, Result};

/// Reading the loss waits for the device, so it is not done at every step.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
/// A longer run gets room for the largest batch that there could be, rather than wait to learn what there will be.
const STEPS_LOOKED_AHEAD: usize = 50_000;
/// The loss is recorded over this many stretches of a run, which shows its course even within one epoch.
const STRETCHES: usize = 10;
const BATCHES_AHEAD: usize = 16;

/// What a run tells its caller as it goes. Steps and epochs count from 1.
#[derive(Clone, Debug)]
pub enum Event {
    Note(String),
    /// `loss` is the mean over the epoch so far.
    Progress {
        step: usize,
        steps: usize,
        epoch: usize,
        loss: f64,
        samples_per_second: f64,
    },
    /// Only where a stretch is shorter than an epoch.
    Stretch(Stretch),
    Epoch(Epoch),
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Stretch {
    /// Its last.
    pub step: usize,
    /// The mean over its steps.
    pub loss: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Epoch {
    pub epoch: usize,
    /// The mean over its steps, without any penalty on the parameters.
    pub loss: f64,
    pub development: Scores,
}

/// A run's `metrics.json`.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub variant: String,
    pub test: Scores,
    /// `baselines`, and for direction `errors`.
    #[serde(flatten)]
    pub comparisons: Map<String, Value>,
    /// In training steps after the first, without evaluation.
    pub samples_per_second: f64,
    pub device: String,
    pub precision: Precision,
    pub steps: usize,
    pub best_epoch: usize,
    pub samples: SampleCounts,
    pub epochs: Vec<Epoch>,
    pub losses: Vec<Stretch>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct SampleCounts {
    pub train: usize,
    pub development: usize,
    pub test: usize,
}

/// Trains and writes the model's folder, over any run that is in `out`.
pub fn train(device: &Device, task: &Task, out: &Path, on_event: &mut dyn FnMut(Event)) -> Result<Report> {
    // Better to learn now than after training that the folder cannot be written.
    std::fs::create_dir_all(out).and_then(|()| tempfile::tempfile_in(out)).map_err(Error::io(out))?;
    on_device!(device, backend => Run::new(backend, task, on_event)?.finish(out))
}

struct Run<'a, B: Backend> {
    backend: &'a B,
    task: &'a Task,
    on_event: &'a mut dyn FnMut(Event),
    notes: Vec<String>,
    schedule: Schedule,
    steps: usize,
    split_tokens: usize,
    trainer: Trainer<B>,
    inference: Inference<B>,
    epochs: Vec<Epoch>,
    stretches: Vec<Stretch>,
    /// Added to the epoch's loss so far, it gives the stretch's.
    stretch_offset: f64,
    /// The epoch with the highest AUC on the development data, and its parameters.
    best: (usize, B::Values),
    samples_seen: usize,
    time_in_steps: Duration,
}

impl<'a, B: Backend<Real = f32>> Run<'a, B> {
    fn new(backend: &'a B, task: &'a Task, on_event: &'a mut dyn FnMut(Event)) -> Result<Self> {
        let Recipe { epochs, max_steps, batch_size, seed, optimizer, .. } = task.recipe;
        self_check(backend, &task.architecture)?;
        let schedule = Schedule { samples: task.train.samples.len(), batch_size, seed };
        let steps = schedule.steps_per_epoch().saturating_mul(epochs).min(max_steps.unwrap_or(usize::MAX));
        let model = task.initial_model(backend, &task.architecture)?;
        let (split_tokens, batcher) = task.batcher(backend, &model)?;
        // Every batch is known in advance, so buffers are made once, for the largest part.
        let (mut capacity, mut parts) = (Capacity::default(), 0);
        for batch in schedule.batches().take(steps.min(STEPS_LOOKED_AHEAD)) {
            capacity = capacity.max(batcher.capacity(&task.train, &batch));
            parts = parts.max(batcher.split(&task.train, &batch).len());
        }
        if steps > STEPS_LOOKED_AHEAD {
            capacity = batcher.worst_capacity(&task.train, batch_size);
        }
        let mut notes = task.notes.clone();
        if parts > 1 {
            notes.push(format!(
                "a batch is split into up to {parts} parts of at most {split_tokens} tokens, to fit in memory"
            ));
        }
        notes.iter().cloned().map(Event::Note).for_each(&mut *on_event);
        Ok(Self {
            backend,
            task,
            on_event,
            notes,
            schedule,
            steps,
            split_tokens,
            best: (0, backend.values(model.layout().size())?),
            trainer: Trainer::new(backend, model, task.objective, optimizer, capacity, steps, seed)?,
            inference: Inference::within(&task.architecture, split_tokens),
            epochs: Vec::new(),
            stretches: Vec::new(),
            stretch_offset: 0.0,
            samples_seen: 0,
            time_in_steps: Duration::ZERO,
        })
    }

    fn take_steps(&mut self) -> Result<()> {
        let (task, schedule, steps) = (self.task, self.schedule, self.steps);
        let mut batcher = Batcher::new(&task.architecture, self.split_tokens);
        std::thread::scope(|scope| {
            let (sender, batches) = sync_channel(BATCHES_AHEAD);
            scope.spawn(move || {
                schedule
                    .batches()
                    .take(steps)
                    .try_for_each(|batch| sender.send(batcher.for_training(&task.train, &batch)).ok())
            });
            let mut timed_from = Instant::now();
            for (index, batch) in batches.into_iter().enumerate() {
                let batch = batch?;
                self.trainer.step(self.backend, &batch)?;
                self.samples_seen += batch.samples();
                let (step, steps_in_epoch) = (index + 1, index % schedule.steps_per_epoch() + 1);
                let epoch_ends = steps_in_epoch == schedule.steps_per_epoch() || step == steps;
                let stretch_ends = step % steps.div_ceil(STRETCHES) == 0 || step == steps;
                if step == 1 || epoch_ends || stretch_ends || timed_from.elapsed() >= PROGRESS_INTERVAL {
                    let sum = self.trainer.loss()?;
                    let (epoch, loss) = (self.epochs.len() + 1, sum / steps_in_epoch as f64);
                    self.time_in_steps += timed_from.elapsed();
                    let samples_per_second = self.samples_per_second();
                    (self.on_event)(Event::Progress { step, steps, epoch, loss, samples_per_second });
                    // The first step compiles and captures, so it is no measure of the others.
                    if step == 1 && steps > 1 {
                        (self.samples_seen, self.time_in_steps) = (0, Duration::ZERO);
                    }
                    if stretch_ends {
                        self.end_stretch(step, sum);
                    }
                    if epoch_ends {
                        self.stretch_offset += sum;
                        self.end_epoch(loss)?;
                    }
                    timed_from = Instant::now();
                }
            }
            Ok(())
        })
    }

    fn samples_per_second(&self) -> f64 {
        self.samples_seen as f64 / self.time_in_steps.as_secs_f64().max(f64::MIN_POSITIVE)
    }

    /// `sum` is the loss of the epoch so far.
    fn end_stretch(&mut self, step: usize, sum: f64) {
        let len = step - self.stretches.last().map_or(0, |last| last.step);
        let stretch = Stretch { step, loss: (sum + self.stretch_offset) / len as f64 };
        self.stretches.push(stretch);
        self.stretch_offset = -sum;
        if self.steps.div_ceil(STRETCHES) < self.schedule.steps_per_epoch() {
            (self.on_event)(Event::Stretch(stretch));
        }
    }

    fn end_epoch(&mut self, loss: f64) -> Result<()> {
        self.trainer.clear_loss()?;
        let model = self.trainer.model();
        let verdicts = self.inference.run(self.backend, model, &self.task.development)?;
        let epoch =
            Epoch { epoch: self.epochs.len() + 1, loss, development: self.task.subject.score_development(&verdicts) };
        // A tie goes to the later epoch, as do all epochs when the development data has one class and so no AUC.
        if self.epochs.iter().all(|earlier| epoch.development.auc >= earlier.development.auc) {
            self.best.0 = epoch.epoch;
            self.backend.copy(&model.parameters.values, &mut self.best.1)?;
        }
        self.epochs.push(epoch.clone());
        (self.on_event)(Event::Epoch(epoch));
        Ok(())
    }

    fn finish(mut self, out: &Path) -> Result<Report> {
        self.take_steps()?;
        let (backend, task, samples_per_second) = (self.backend, self.task, self.samples_per_second());
        let (mut model, (best_epoch, best)) = (self.trainer.into_model(), self.best);
        let parameters =
            if best_epoch > 0 { &best } else { &model.parameters.values }.read(0..model.layout().size())?;
        // A loss shows only the updates before it, so nothing has looked at the last.
        if !parameters.iter().fold(true, |finite, parameter| finite & parameter.is_finite()) {
            return Err(Error::Numerical("the weights are no longer finite: try a lower `--learning-rate`".into()));
        }
        model.parameters.write(backend, &parameters)?;
        let verdicts = self.inference.run(backend, &model, &task.test)?;
        if verdicts.len() > 1
            && verdicts.iter().all(|verdict| (verdict.probability > 0.5) == (verdicts[0].probability > 0.5))
        {
            self.notes.push("the model gives every test sample the same class".into());
            (self.on_event)(Event::Note(self.notes[self.notes.len() - 1].clone()));
        }
        let (test, comparisons) = task.subject.score_test(&verdicts);
        let [train, development] = [&task.train, &task.development].map(|part| part.samples.len());
        let report = Report {
            variant: task.architecture.variant_name(),
            test,
            comparisons,
            samples_per_second,
            device: backend.name(),
            precision: backend.precision(),
            steps: self.steps,
            best_epoch,
            samples: SampleCounts { train, development, test: verdicts.len() },
            epochs: self.epochs,
            losses: self.stretches,
            notes: self.notes,
        };

        for old in FILES.map(|name| out.join(name)).iter().filter(|old| old.symlink_metadata().is_ok()) {
            std::fs::remove_file(old).map_err(Error::io(old))?;
        }
        write_weights(&out.join(WEIGHTS), model.layout(), &parameters)?;
        write_json(&out.join(METRICS), &report)?;
        task.subject.save(out, Recipe { split_tokens: Some(self.split_tokens), ..task.recipe })?;
        Ok(report)
    }
}

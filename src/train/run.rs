//! A whole run: train, keep the best epoch, test it, save it.

use std::path::Path;
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::metrics::{Baselines, Scores, baselines, score};
use super::task::Task;
use super::{Settings, Trainer};
use crate::backend::{Backend, Device, Precision, on_device};
use crate::data::{Document, Encoded, Schedule};
use crate::models::conditional::{
    Batcher, Capacity, Inference, Model, Prediction, SavedConfig, VOCABULARY, self_check,
};
use crate::models::folder::{CONFIG, METRICS, WEIGHTS, write_json, write_weights};
use crate::{Error, Result};

/// Reading the loss waits for the device, so it is not done at every step.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
const BATCHES_AHEAD: usize = 16;

/// What a run tells its caller as it goes.
#[derive(Clone, Debug)]
pub enum Event {
    Note(String),
    /// `loss` is the mean over the epoch so far. Epochs count from 1.
    Progress {
        step: usize,
        steps: usize,
        epoch: usize,
        loss: f64,
        samples_per_second: f64,
    },
    Epoch(Epoch),
}

#[derive(Clone, Debug, Serialize)]
pub struct Epoch {
    pub epoch: usize,
    /// The mean over its steps, without γ‖θ‖².
    pub loss: f64,
    pub development: Scores,
}

/// A run's `metrics.json`.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub variant: String,
    pub test: Scores,
    pub baselines: Baselines,
    /// In training steps, without evaluation.
    pub samples_per_second: f64,
    pub device: String,
    pub precision: Precision,
    pub steps: usize,
    pub best_epoch: usize,
    pub samples: SampleCounts,
    pub epochs: Vec<Epoch>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct SampleCounts {
    pub train: usize,
    pub development: usize,
    pub test: usize,
}

/// Trains on `documents` and writes the model's folder, over any run that is in `out`.
pub fn train(
    device: &Device,
    documents: &[Document],
    settings: &Settings,
    out: &Path,
    on_event: &mut dyn FnMut(Event),
) -> Result<Report> {
    let task = Task::new(documents, settings)?;
    // Better to learn now than after training that the folder cannot be written.
    std::fs::create_dir_all(out).and_then(|()| tempfile::tempfile_in(out)).map_err(Error::io(out))?;
    task.notes.iter().cloned().map(Event::Note).for_each(&mut *on_event);
    on_device!(device, backend => Run::new(backend, &task, settings, on_event)?.finish(out))
}

struct Run<'a, B: Backend> {
    backend: &'a B,
    task: &'a Task,
    settings: &'a Settings,
    on_event: &'a mut dyn FnMut(Event),
    schedule: Schedule,
    steps: usize,
    trainer: Trainer<B>,
    inference: Inference<B>,
    epochs: Vec<Epoch>,
    /// The epoch with the highest AUC on the development data, and its parameters.
    best: (usize, B::Values),
    samples_seen: usize,
    time_in_steps: Duration,
}

impl<'a, B: Backend<Real = f32>> Run<'a, B> {
    fn new(backend: &'a B, task: &'a Task, settings: &'a Settings, on_event: &'a mut dyn FnMut(Event)) -> Result<Self> {
        self_check(backend, &task.config)?;
        let schedule =
            Schedule { samples: task.train.samples.len(), batch_size: settings.batch_size, seed: settings.seed };
        let steps =
            schedule.steps_per_epoch().saturating_mul(settings.epochs).min(settings.max_steps.unwrap_or(usize::MAX));
        // Every batch is known in advance, so buffers are made once, for the largest.
        let sizes = schedule.batches().take(steps).map(|batch| Capacity::of(&task.train, &batch));
        let capacity = sizes.fold(Capacity::default(), Capacity::max);
        let model = task.initial_model(backend, &task.config)?;
        Ok(Self {
            backend,
            task,
            settings,
            on_event,
            schedule,
            steps,
            best: (0, backend.values(model.layout().size())?),
            trainer: Trainer::new(backend, model, settings.objective, settings.optimizer, capacity, settings.seed)?,
            inference: Inference::new(&task.config),
            epochs: Vec::new(),
            samples_seen: 0,
            time_in_steps: Duration::ZERO,
        })
    }

    fn take_steps(&mut self) -> Result<()> {
        let (task, schedule, steps) = (self.task, self.schedule, self.steps);
        let development = Encoded::new(&task.split.development, &task.vocabulary)?;
        std::thread::scope(|scope| {
            let (sender, batches) = sync_channel(BATCHES_AHEAD);
            scope.spawn(move || {
                let mut batcher = Batcher::new(&task.config);
                schedule
                    .batches()
                    .take(steps)
                    .try_for_each(|batch| sender.send(batcher.for_training(&task.train, &batch)).ok())
            });
            let mut timed_from = Instant::now();
            for (index, batch) in batches.into_iter().enumerate() {
                let batch = batch?;
                self.trainer.step(self.backend, &batch)?;
                self.samples_seen += batch.size().samples;
                let (step, steps_in_epoch) = (index + 1, index % schedule.steps_per_epoch() + 1);
                let epoch_ends = steps_in_epoch == schedule.steps_per_epoch() || step == steps;
                if epoch_ends || timed_from.elapsed() >= PROGRESS_INTERVAL {
                    let (epoch, loss) = (self.epochs.len() + 1, self.trainer.loss()? / steps_in_epoch as f64);
                    self.time_in_steps += timed_from.elapsed();
                    let samples_per_second = self.samples_per_second();
                    (self.on_event)(Event::Progress { step, steps, epoch, loss, samples_per_second });
                    if epoch_ends {
                        self.end_epoch(loss, &development)?;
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

    fn end_epoch(&mut self, loss: f64, development: &Encoded) -> Result<()> {
        self.trainer.clear_loss()?;
        let model = self.trainer.model();
        let scores = evaluate(self.backend, &mut self.inference, model, &self.task.split.development, development)?;
        let epoch = Epoch { epoch: self.epochs.len() + 1, loss, development: scores };
        // A tie goes to the later epoch, as do all epochs when the development data has one class and so no AUC.
        if self.epochs.iter().all(|earlier| epoch.development.auc >= earlier.development.auc) {
            self.best.0 = epoch.epoch;
            self.backend.copy(model.parameters(), &mut self.best.1)?;
        }
        self.epochs.push(epoch.clone());
        (self.on_event)(Event::Epoch(epoch));
        Ok(())
    }

    fn finish(mut self, out: &Path) -> Result<Report> {
        self.take_steps()?;
        let (backend, task, samples_per_second) = (self.backend, self.task, self.samples_per_second());
        let (mut model, (best_epoch, best_parameters)) = (self.trainer.into_model(), self.best);
        if best_epoch > 0 {
            model.update(backend, |parameters| backend.copy(&best_parameters, parameters))?;
        }
        let split = &task.split;
        let test =
            evaluate(backend, &mut self.inference, &model, &split.test, &Encoded::new(&split.test, &task.vocabulary)?)?;
        let report = Report {
            variant: task.config.variant_name(),
            test,
            baselines: baselines(
                Some(split.train.iter().chain(&split.development).cloned().collect::<Vec<_>>().as_slice()),
                &split.test,
            ),
            samples_per_second,
            device: backend.name(),
            precision: backend.precision(),
            steps: self.steps,
            best_epoch,
            samples: SampleCounts {
                train: split.train.len(),
                development: split.development.len(),
                test: split.test.len(),
            },
            epochs: self.epochs,
            notes: task.notes.clone(),
        };

        // The config goes first and comes last, so that a folder which has one never mixes two runs' files.
        let config = out.join(CONFIG);
        if config.exists() {
            std::fs::remove_file(&config).map_err(Error::io(&config))?;
        }
        write_weights(&out.join(WEIGHTS), model.layout(), &model.read_parameters()?)?;
        task.vocabulary.write(&out.join(VOCABULARY))?;
        write_json(&out.join(METRICS), &report)?;
        write_json(&config, &SavedConfig::new(task.config.clone(), self.settings))?;
        Ok(report)
    }
}

fn evaluate<B: Backend>(
    backend: &B,
    inference: &mut Inference<B>,
    model: &Model<B>,
    samples: &[Document],
    encoded: &Encoded,
) -> Result<Scores> {
    let verdicts = inference.run(backend, model, encoded)?;
    Ok(score(samples, &Prediction::for_all(samples, &verdicts)))
}

//! A task's data and module, ready to train, and what testing them finds.

use std::any::Any;
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;
use serde::Serialize;
use serde_json::{Map, Value};

use super::folder::WEIGHTS;
use super::{Examples, Fingerprint, InputPaths, Options, Recipe, Schedule, Scores, Seen, Task};
use crate::Result;
use crate::engine::backend::Backend;
use crate::engine::{Module, Network, weights};
use crate::text::Encoding;

/// How a run is prepared, apart from its settings.
#[derive(Clone, Default)]
pub struct Preparation {
    /// Leaves a pretrained encoder's weights random, which serves for timing.
    pub seeded: bool,
    /// The data's encoding, which other text files are read in by default.
    pub encoding: Encoding,
    /// The options that the user gave, even if at their defaults. They do not give way to the model of `--init`.
    pub given: Vec<String>,
    /// Makes the samples that a checkpoint of format 1 was trained on.
    pub(crate) legacy: bool,
    /// The settings that the run began with, if it is being resumed.
    pub(crate) resumed: Option<Options>,
    /// Work that the task may reuse the next time that it is given this value and the same rows.
    pub(crate) cache: Option<Arc<dyn Any + Send + Sync>>,
}

impl Preparation {
    /// Whether this resumes a run that had the setting off. It goes on so, whatever the default is now.
    pub(crate) fn began_without(&self, setting: &str) -> bool {
        self.resumed.as_ref().is_some_and(|first| first.get(setting) == Some(&false.into()))
    }
}

/// Data that has been split and encoded, and a module to train on it.
pub struct Prepared<T: Task> {
    /// The network's layers.
    pub module: T::Module,
    /// The model's name in reports.
    pub variant: String,
    /// The training settings, with their defaults filled in.
    pub recipe: Recipe,
    /// The training samples.
    pub train: T::Data,
    /// Which of them each step takes.
    pub schedule: Schedule,
    /// The files that the run reads.
    pub inputs: InputPaths,
    /// The pretrained checkpoint's own config, if there is one.
    pub encoder_config: Option<Map<String, Value>>,
    pub(crate) development: T::Data,
    pub(crate) test: T::Data,
    /// The numbers of development and test rows.
    pub(crate) held_out: [usize; 2],
    pub(crate) notes: Vec<String>,
    /// The texts that the model will have been trained or chosen on.
    pub(crate) seen: Seen,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) state: T::State,
}

impl<T: Task> Prepared<T> {
    /// Puts the starting weights on a device. `module` must have the layout of this run's own.
    pub fn initial_network<B: Backend<Real = f32>>(
        &self,
        backend: &B,
        module: &T::Module,
    ) -> Result<Network<T::Module, B>> {
        let layout = module.layout();
        Network::new(backend, module.clone(), |values: &mut [f32]| {
            let (mut rest, mut tensors) = (values, Vec::new());
            for (index, tensor) in layout.tensors().iter().enumerate().rev() {
                let own;
                (rest, own) = rest.split_at_mut(tensor.start);
                tensors.push((index, tensor, &mut own[..tensor.range().len()]));
            }
            let fill = |(index, tensor, values): (_, _, &mut [f32])| {
                // Drawing random numbers is slower than loading, so it is done only where loading leaves a gap.
                if !T::load(&self.state, tensor, values)? {
                    layout.draw(index, self.recipe.seed, values);
                    T::load(&self.state, tensor, values)?;
                }
                Ok(())
            };
            tensors.into_par_iter().rev().map(fill).collect::<Vec<Result<()>>>().into_iter().collect()
        })
    }

    /// The most tokens in a microbatch.
    pub fn max_tokens<B: Backend>(&self, backend: &B, network: &Network<T::Module, B>) -> Result<usize> {
        // The gradients, two moments and the best epoch's parameters are still to be allocated.
        self.recipe.split_tokens.map_or_else(|| network.tokens_that_fit(backend, 4), Ok)
    }

    /// Writes a folder that `predict` opens, of a model that has not been trained.
    pub fn save_untrained(&self, folder: &Path, parameters: &[f32]) -> Result<()> {
        weights::write(&folder.join(WEIGHTS), self.module.layout(), parameters)?;
        T::save(&self.state, folder, self.recipe, &Outcome::new(Scores::UNTESTED, [], [], Examples::default()))
    }
}

/// What testing a trained model found.
pub struct Outcome {
    pub(crate) test: Scores,
    /// The entries of `metrics.json` that are the task's own.
    pub(crate) comparisons: Map<String, Value>,
    pub(crate) notes: Vec<String>,
    pub(crate) examples: Examples,
    /// A JSON line for each test sample.
    pub(crate) predictions: String,
}

impl Outcome {
    /// `classes` are the model's answers for the test data.
    pub(crate) fn new<const N: usize>(
        test: Scores,
        comparisons: [(&str, Value); N],
        classes: impl IntoIterator<Item = bool>,
        examples: Examples,
    ) -> Self {
        let classes = Vec::from_iter(classes);
        let constant = classes.len() > 1 && classes.iter().all(|&class| class == classes[0]);
        let comparisons = comparisons.into_iter().filter(|_| !classes.is_empty());
        Self {
            test: if classes.is_empty() { Scores::UNTESTED } else { test },
            predictions: String::new(),
            comparisons: comparisons.map(|(name, entry)| (name.into(), entry)).collect(),
            notes: Vec::from_iter(constant.then(|| "the model gives every test sample the same class".into())),
            examples,
        }
    }

    pub(crate) fn with_predictions(self, lines: impl Iterator<Item = impl Serialize>) -> Self {
        let line = |line| serde_json::to_string(&line).expect("every prediction has a JSON form") + "\n";
        Self { predictions: lines.map(line).collect(), ..self }
    }
}

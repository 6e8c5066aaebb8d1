//! The CPU against PyTorch, from the fixtures that `tools/pytorch/make_fixtures.py` writes.

use std::path::Path;

use safetensors::SafeTensors;
use serde::Deserialize;
use wherefore::backend::{Precision, Real};
use wherefore::data::{Encoded, WordIds};
use wherefore::models::conditional::{Backprop, Batch, Batcher, Capacity, Config, Inference, Model, Objective};
use wherefore::train::{AdamSettings, Trainer};

use crate::{cpu, narrow, relative_error, widen};

#[derive(Deserialize)]
struct Fixture {
    config: Config,
    objective: Objective,
    #[serde(flatten)]
    adam: AdamSettings,
    batches: Vec<Vec<WordIds>>,
}

fn check<F: Real>(path: &Path, tolerance: f64) -> Config {
    let bytes = std::fs::read(path).unwrap();
    let (_, header) = SafeTensors::read_metadata(&bytes).unwrap();
    let Fixture { config, objective, adam, batches } =
        serde_json::from_str(&header.metadata().as_ref().unwrap()["case"]).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap();
    let stored = |name: &str| bytemuck::pod_collect_to_vec::<u8, f64>(tensors.tensor(name).unwrap().data());
    let assert_matches = |name: &str, found: &[f64]| {
        let error = relative_error(found, &stored(name));
        assert!(error <= tolerance, "{}: {name} is off by {error:e}", path.display());
    };

    let cpu = cpu::<F>(Precision::F32);
    let model = Model::new(&cpu, &config, |layout| {
        assert_eq!(layout.tensors().len(), tensors.names().iter().filter(|name| name.starts_with("initial.")).count());
        let mut values = vec![0.0; layout.size()];
        for tensor in layout.tensors() {
            let name = format!("initial.{}", tensor.name);
            assert_eq!(tensors.tensor(&name).unwrap().shape(), tensor.shape);
            values[tensor.range()].copy_from_slice(&stored(&name));
        }
        Ok(narrow(&values))
    });
    let model = model.unwrap();

    let verdicts = Inference::new(&config).run(&cpu, &model, &Encoded::from_word_ids(&batches[0])).unwrap();
    assert_matches("probability", &verdicts.iter().map(|verdict| verdict.probability).collect::<Vec<_>>());
    if config.aggregate {
        let found: Vec<f64> = verdicts.iter().flat_map(|verdict| verdict.probability_without_context).collect();
        assert_matches("probability_without_context", &found);
    }
    if config.mask {
        let found: Vec<f64> = verdicts.into_iter().flat_map(|verdict| verdict.context_probabilities.unwrap()).collect();
        assert_matches("clause_probabilities", &found);
    }

    let batch = |samples: &Vec<WordIds>| {
        Batcher::new(&config).for_training(&Encoded::from_word_ids(samples), &Vec::from_iter(0..samples.len()))
    };
    let batches: Vec<Batch> = batches.iter().map(|samples| batch(samples).unwrap()).collect();
    let (_, gradients) = Backprop::once(&cpu, &model, objective, &batches[0]).unwrap();
    for tensor in model.layout().trainable_tensors() {
        assert_matches(&format!("gradient.{}", tensor.name), &gradients[tensor.range()]);
    }

    let capacity = batches.iter().map(Batch::size).fold(Capacity::default(), Capacity::max);
    let mut trainer = Trainer::new(&cpu, model, objective, adam, capacity, 0).unwrap();
    let losses = batches.iter().cycle().take(10).map(|batch| {
        trainer.clear_loss().unwrap();
        trainer.step(&cpu, batch).unwrap();
        trainer.loss().unwrap()
    });
    assert_matches("losses", &losses.collect::<Vec<_>>());
    let parameters = widen(&trainer.model().read_parameters().unwrap());
    for tensor in trainer.model().layout().tensors() {
        assert_matches(&format!("final.{}", tensor.name), &parameters[tensor.range()]);
    }
    config
}

#[test]
fn outputs_gradients_and_ten_steps_match() {
    let mut variants = std::collections::BTreeSet::new();
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("weights/conditional").read_dir().unwrap() {
        let path = entry.unwrap().path();
        // A step's scalars are `f32` on every backend, which is what limits `f64`.
        check::<f64>(&path, 1e-6);
        variants.insert(check::<f32>(&path, 1e-5).variant_name());
    }
    assert_eq!(variants.len(), 12);
}

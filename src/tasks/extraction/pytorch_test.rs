//! The pointer network on the CPU against PyTorch, from the fixtures in `weights/pointer`.

use std::path::Path;

use safetensors::SafeTensors;
use serde::Deserialize;

use super::{Net, Shape, Window, Windows};
use crate::Precision;
use crate::engine::gradcheck::distance_and_norm;
use crate::engine::nn::{Family, Span, Transformer};
use crate::engine::{Capacity, Cpu, Dataset, Inference, Module, Network, OptimizerKind, OptimizerSettings, Trainer};
use crate::text::Checkpoint;

#[derive(Deserialize)]
struct Case {
    checkpoint: String,
    optimizer: Schedule,
    batches: Vec<Vec<Sample>>,
}

#[derive(Deserialize)]
struct Schedule {
    learning_rate: f64,
    weight_decay: f64,
    steps: usize,
}

#[derive(Deserialize)]
struct Sample {
    ids: Vec<u32>,
    units: Vec<[u32; 2]>,
    labels: Vec<[u32; 2]>,
    anchors: Vec<(usize, Vec<(usize, usize)>)>,
}

fn windows(samples: Vec<Sample>) -> Windows {
    let window = |Sample { ids, units, labels, anchors }| {
        let units = Vec::from_iter(units.into_iter().map(|[start, len]| Span { start, len }));
        Window { ids, units, labels, anchors, ..Window::default() }
    };
    Windows { samples: samples.into_iter().map(window).collect(), ..Windows::default() }
}

/// Compares the outputs, every gradient, and the losses and weights of ten steps.
pub(crate) fn assert_matches_pytorch(fixture: &str, shape: Shape) {
    let weights = Path::new(env!("CARGO_MANIFEST_DIR")).join("weights");
    let bytes = std::fs::read(weights.join(format!("pointer/{fixture}.safetensors"))).unwrap();
    let (tensors, (_, header)) =
        (SafeTensors::deserialize(&bytes).unwrap(), SafeTensors::read_metadata(&bytes).unwrap());
    let case: Case = serde_json::from_str(&header.metadata().as_ref().unwrap()["case"]).unwrap();
    let stored = |name: &str| tensors.tensor(name).ok().map(|it| bytemuck::pod_collect_to_vec::<u8, f32>(it.data()));
    let widen = |values: &[f32]| Vec::from_iter(values.iter().copied().map(f64::from));
    let assert_near = |name: &str, found: &[f32], expected: &[f32]| {
        let (distance, norm) = distance_and_norm(&widen(found), &widen(expected));
        assert!(
            found.len() == expected.len() && distance <= 1e-4 * norm,
            "{fixture}: {name} is off by {}",
            distance / norm
        );
    };

    let checkpoint = Checkpoint::open(weights.join("checkpoints").join(case.checkpoint).to_str().unwrap()).unwrap();
    let transformer = Transformer { encoder: checkpoint.config.clone(), freeze: None }.without_dropout();
    let (net, cpu) = (Net::new(&transformer, shape).unwrap(), Cpu::<f32>::new(None, Precision::F32).unwrap());
    let fill = |values: &mut [f32]| {
        net.layout().tensors().iter().try_for_each(|tensor| match stored(&format!("initial.{}", tensor.name)) {
            Some(initial) => {
                values[tensor.range()].copy_from_slice(&initial);
                Ok(())
            }
            None => checkpoint.read(&tensor.name["encoder.".len()..], &tensor.shape, &mut values[tensor.range()]),
        })
    };
    let mut network = Network::new(&cpu, net.clone(), fill).unwrap();
    let data = Vec::from_iter(case.batches.into_iter().map(windows));

    let outputs = Inference::default().predict(&cpu, &network, &data[0]).unwrap();
    assert_near("tags", &Vec::from_iter(outputs.iter().flat_map(|it| it.tags.clone())), &stored("tags").unwrap());
    let (first, scores) = (&outputs[0], stored("scores").unwrap());
    for (slot, anchor) in first.anchors.iter().enumerate() {
        let found = Vec::from_iter((0..first.heads).flat_map(|head| first.scores(slot, head)));
        assert_near("scores", &found, &scores[anchor * found.len()..][..found.len()]);
    }

    // A softmax ignores what is added to all its scores, so these have only rounding for a gradient, wholly or in part.
    let is_inert = |name: &str| Family::is_key_bias(name) && (name.starts_with("encoder.") || net.shape().one_target);
    let assert_tensors = |prefix: &str, values: &[f32]| {
        for tensor in net.layout().tensors().iter().filter(|tensor| !is_inert(&tensor.name)) {
            let name = format!("{prefix}.{}", tensor.name);
            assert_near(&name, &values[tensor.range()], &stored(&name).unwrap());
        }
    };
    let batch = |data: &Windows| data.microbatches(&net, &Vec::from_iter(0..data.samples()), usize::MAX).unwrap();
    let batches = Vec::from_iter(data.iter().map(batch));
    assert_tensors("gradient", &network.loss_and_gradients(&cpu, &batches[0]).unwrap().1);

    let Schedule { learning_rate, weight_decay, steps } = case.optimizer;
    let settings =
        OptimizerSettings { learning_rate, weight_decay, ..OptimizerSettings::default_for(OptimizerKind::Adamw) };
    let mut trainer = Trainer::new(&cpu, network, settings, Capacity::of(batches.iter().flatten()), steps, 0).unwrap();
    let losses = batches.iter().cycle().take(10).map(|batch| {
        trainer.clear_loss().unwrap();
        trainer.step(&cpu, batch).unwrap();
        trainer.loss().unwrap() as f32
    });
    assert_near("losses", &Vec::from_iter(losses), &stored("losses").unwrap());
    assert_tensors("final", &trainer.network().read_parameters().unwrap());
}

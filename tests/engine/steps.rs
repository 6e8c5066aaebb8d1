//! Whole models: their gradients, their training steps, and what must not change their results.

use wherefore::Result;
use wherefore::backend::{Backend, Cpu, Precision};
use wherefore::data::{Encoded, WordIds};
use wherefore::models::conditional::{
    Batch, Batcher, Capacity, Config, Context, Inference, Model, Objective, check_gradients,
};
use wherefore::nn::gradcheck::Method;
use wherefore::train::{AdamSettings, Trainer};

use crate::rig::{Case, Rig, check_cuda, run};
use crate::{cpu, cuda, widen};

#[test]
fn finite_differences_agree_and_reach_every_parameter_of_every_variant() {
    let cpu = cpu::<f64>(Precision::F32);
    for config in Config::TINY.variants() {
        for tensor in check_gradients(&cpu, &cpu, &config, Method::EachElement).unwrap() {
            assert!(tensor.error <= 1e-6 && tensor.untouched == 0, "{}: {tensor:?}", config.variant_name());
        }
    }
}

/// Training steps on batches of different sizes, through one recording, and then a prediction.
#[derive(Debug)]
struct Steps {
    config: Config,
    /// The samples in each batch.
    batches: &'static [usize],
    /// Each sample's causes and context clauses, used in turn.
    shapes: &'static [(usize, usize)],
    /// Used in turn.
    clause_lengths: &'static [usize],
}

const SMALL_SHAPES: &[(usize, usize)] = &[(1, 4), (2, 0), (3, 2), (1, 1), (1, 3)];
/// Spread as the clauses of the Chinese corpus are: six words on average, a few very long.
const CORPUS_LENGTHS: &[usize] = &[4, 7, 2, 5, 9, 3, 6, 1, 5, 28, 4, 8, 3, 6, 2, 12, 5, 4, 7, 3, 1, 6, 10, 2, 5, 4, 3];

impl Steps {
    fn samples(&self, count: usize) -> Vec<WordIds> {
        let shapes: Vec<_> = self.shapes.iter().copied().cycle().take(count).collect();
        let (random, mut lengths) =
            (Encoded::random(7, &shapes, self.config.vocabulary_size, 64), self.clause_lengths.iter().cycle());
        let mut samples: Vec<WordIds> = (0..count).map(|index| random.word_ids(index)).collect();
        for WordIds { causes, emotion, context, .. } in &mut samples {
            for clause in causes.iter_mut().chain([emotion]).chain(context) {
                *clause = clause.iter().copied().cycle().take(*lengths.next().unwrap()).collect();
            }
        }
        samples
    }
}

impl Case for Steps {
    fn run<B: Backend>(&self, rig: &mut Rig<B>) -> Result<()> {
        let (backend, config) = (rig.backend, &self.config);
        let data = Encoded::from_word_ids(&self.samples(self.batches.iter().sum()));
        let (mut batcher, mut indexes) = (Batcher::new(config), 0..);
        let batch = |&size: &usize| batcher.for_training(&data, &indexes.by_ref().take(size).collect::<Vec<_>>());
        let batches = self.batches.iter().map(batch).collect::<Result<Vec<_>>>()?;
        let capacity = batches.iter().map(Batch::size).fold(Capacity::default(), Capacity::max);
        let model = Model::new(backend, config, |layout| Ok(layout.random(3)))?;
        let mut trainer = Trainer::new(backend, model, Objective::PAPER, AdamSettings::PAPER, capacity, 0)?;
        let mut losses = Vec::new();
        for batch in &batches {
            trainer.step(backend, batch)?;
            losses.push(trainer.loss()?);
        }
        let verdicts = Inference::new(config).run(backend, trainer.model(), &data)?;
        let probabilities = verdicts
            .into_iter()
            .flat_map(|verdict| verdict.context_probabilities.into_iter().flatten().chain([verdict.probability]));
        rig.result("losses and probabilities", losses.into_iter().chain(probabilities).collect());
        rig.result("parameters", widen(&trainer.model().read_parameters()?));
        Ok(())
    }
}

fn small(context: Context) -> Steps {
    let config = Config { context, vocabulary_size: 30, embedding_size: 12, hidden_size: 10, ..Config::TINY };
    Steps { config, batches: &[9, 4, 12, 1], shapes: SMALL_SHAPES, clause_lengths: &[3, 1, 5, 2] }
}

fn paper_sized(context: Context, batches: &'static [usize]) -> Steps {
    let config = Config { context, vocabulary_size: 300, ..Config::PAPER };
    Steps { config, batches, shapes: &[(1, 13), (2, 9), (1, 20)], clause_lengths: CORPUS_LENGTHS }
}

#[test]
#[ignore = "needs a GPU or tools/simulate"]
fn cuda_trains_as_the_cpu_does() {
    let frozen = small(Context::Attention);
    let frozen = Steps { config: Config { frozen_embedding: true, ..frozen.config }, ..frozen };
    check_cuda(Context::ALL.map(small).into_iter().chain([frozen]));
}

#[test]
#[ignore = "needs a GPU or tools/simulate"]
fn cuda_trains_as_the_cpu_does_at_the_papers_sizes() {
    check_cuda(Context::ALL.map(|context| paper_sized(context, &[3, 2, 3])));
}

#[test]
fn the_thread_count_changes_no_bit() {
    for context in Context::ALL {
        let case = paper_sized(context, &[70, 40]);
        let [one, two, seven] =
            [1, 2, 7].map(|threads| run(&Cpu::<f32>::new(Some(threads), Precision::F32).unwrap(), &case, None).results);
        assert!(one == two && one == seven, "{context:?}");
    }
}

fn assert_alone_equals_in_a_batch<B: Backend>(backend: &B, tolerance: f64) {
    for case in Context::ALL.map(small) {
        let model = Model::new(backend, &case.config, |layout| Ok(layout.random(3))).unwrap();
        let (samples, mut inference) = (case.samples(12), Inference::new(&case.config));
        let alone: Vec<_> = samples
            .iter()
            .flat_map(|sample| inference.run(backend, &model, &Encoded::from_word_ids([sample])).unwrap())
            .collect();
        for (alone, together) in
            alone.iter().zip(inference.run(backend, &model, &Encoded::from_word_ids(&samples)).unwrap())
        {
            let clauses =
                alone.context_probabilities.iter().flatten().zip(together.context_probabilities.iter().flatten());
            for (alone, together) in clauses.chain([(&alone.probability, &together.probability)]) {
                assert!((alone - together).abs() <= tolerance, "{case:?}: {alone} alone, {together} in a batch");
            }
        }
    }
}

#[test]
fn a_sample_alone_equals_itself_in_a_batch() {
    assert_alone_equals_in_a_batch(&cpu::<f64>(Precision::F32), 1e-14);
}

#[test]
#[ignore = "needs a GPU or tools/simulate"]
fn a_sample_alone_equals_itself_in_a_batch_on_cuda() {
    assert_alone_equals_in_a_batch(&cuda(Precision::Bf16), 0.0);
}

//! Inference keeps a cache and graphs, neither of which may ever show in its answers.

use wherefore::engine::{Backend, Cpu, Dataset, Device, Inference, Module, Network, Runner};
use wherefore::tasks::conditional::data::Encoded;
use wherefore::tasks::conditional::tiny_variants;
use wherefore::tasks::direction::{self, Example};
use wherefore::{Context, Precision};

use crate::models::{Architecture, Tested, network, on_net};
use crate::{cpu, cuda};

#[test]
fn a_sample_gets_the_same_bits_alone_and_after_any_others() {
    let cpu = cpu::<f32>(Precision::F32);
    for architecture in Architecture::tiny_variants().into_iter().filter(|each| !each.is_joint()) {
        // Clauses this short recur, and there are enough of them for every path of the GEMMs.
        let random = Encoded::random(3, &[(1, 2); 300], architecture.vocabulary_size(), 4);
        let samples = Vec::from_iter((0..300).map(|index| random.word_ids(index)));
        on_net!(&architecture, net => {
            let network = Network::new(&cpu, net.clone(), net.layout().with_bound(0.5).seeded(0)).unwrap();
            let mut inference = Inference::default();
            let together = inference.predict(&cpu, &network, &net.data(&samples)).unwrap();
            for index in [0, 7, 299] {
                let alone = net.data(&samples[index..=index]);
                let cached = alone.predict(&cpu, &network, &mut inference).unwrap();
                let fresh = Inference::default().predict(&cpu, &network, &alone).unwrap();
                assert_eq!([&cached[0], &fresh[0]], [&together[index]; 2], "{}", net.variant_name());
            }
        })
    }
}

#[test]
fn packed_weights_give_the_same_bits_in_every_precision() {
    let random = |vocabulary| Encoded::random(3, &[(1, 2); 40], vocabulary, 4);
    for precision in [Precision::F32, Precision::Bf16, Precision::Int8] {
        for net in tiny_variants().into_iter().filter(|net| net.config().context != Context::Joint) {
            let (data, cpu) =
                (random(net.config().vocabulary_size()), |threads| Cpu::new(Some(threads), precision).unwrap());
            let network = network(&cpu(1), &net, 0);
            let expected = Inference::default().predict(&cpu(1), &network, &data).unwrap();
            let values = network.read_parameters().unwrap();
            let runner = Runner::new(Device::Cpu(cpu(3)), net.clone(), |start, to| {
                to.copy_from_slice(&values[start..][..to.len()]);
                Ok(())
            });
            assert_eq!(runner.unwrap().predict(&data).unwrap(), expected, "{} in {precision}", net.variant_name());
        }
    }
}

#[test]
fn microbatches_side_by_side_give_the_same_answers_in_order() {
    let (net, cpu) = (&direction::tiny_variants()[0], Cpu::<f32>::new(Some(3), Precision::Bf16).unwrap());
    let (data, network) = (Example::random(1, 900, net.transformer().encoder.vocab_size, 4), network(&cpu, net, 0));
    let expected = Inference::default().predict(&cpu, &network, &data).unwrap();
    let mut inference = Inference::with_streams(&cpu);
    assert!(data.split(&Vec::from_iter(0..900), inference.max_tokens(net) / 3).len() > 3);
    assert_eq!(inference.predict(&cpu, &network, &data).unwrap(), expected);
}

fn assert_answers_follow_the_parameters<B: Backend>(backend: &B) {
    let net = &tiny_variants()[0];
    let data = Encoded::random(3, &[(1, 2); 4], net.config().vocabulary_size(), 5);
    let ([mut first, second], mut inference) = ([0, 1].map(|seed| network(backend, net, seed)), Inference::default());
    let expected = Inference::default().predict(backend, &second, &data).unwrap();
    assert_ne!(inference.predict(backend, &first, &data).unwrap(), expected);
    assert_eq!(inference.predict(backend, &second, &data).unwrap(), expected, "with another network");
    inference.predict(backend, &first, &data).unwrap();
    first.parameters.write(backend, &second.read_parameters().unwrap()).unwrap();
    assert_eq!(inference.predict(backend, &first, &data).unwrap(), expected, "with new values");
}

#[test]
fn answers_follow_the_parameters() {
    assert_answers_follow_the_parameters(&cpu::<f32>(Precision::F32));
}

#[test]
#[ignore = "needs a GPU or tools/simulate"]
fn answers_follow_the_parameters_on_cuda() {
    assert_answers_follow_the_parameters(&cuda(Precision::Bf16));
}

#[test]
#[ignore = "needs a GPU or tools/simulate"]
fn two_workspaces_in_turns_give_the_same_answers_in_order() {
    let (net, cuda) = (&direction::tiny_variants()[0], cuda(Precision::Bf16));
    let (data, network) = (Example::random(1, 12, net.transformer().encoder.vocab_size, 4), network(&cuda, net, 0));
    let expected = Inference::default().predict(&cuda, &network, &data).unwrap();
    let mut inference = Inference::new(7).double_buffered();
    assert!(data.split(&Vec::from_iter(0..12), inference.max_tokens(net)).len() > 3);
    for _ in 0..2 {
        assert_eq!(inference.predict(&cuda, &network, &data).unwrap(), expected);
    }
}

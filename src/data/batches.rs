//! Which samples each training step takes.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

/// Every epoch is a fresh shuffle, cut into batches of which the last may be short.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub samples: usize,
    pub batch_size: usize,
    pub seed: u64,
}

impl Schedule {
    pub fn steps_per_epoch(self) -> usize {
        self.samples.div_ceil(self.batch_size)
    }

    /// One shuffle after another, without end.
    pub fn epochs(self) -> impl Iterator<Item = Vec<usize>> {
        (0..).map(move |epoch| {
            let mut random = ChaCha8Rng::seed_from_u64(self.seed);
            // Clear of the streams that sampling and splitting draw from the same seed.
            random.set_stream((1 << 32) + epoch);
            let mut order: Vec<usize> = (0..self.samples).collect();
            order.shuffle(&mut random);
            order
        })
    }

    /// The batches of every epoch, without end.
    pub fn batches(self) -> impl Iterator<Item = Vec<usize>> {
        self.epochs().flat_map(move |order| order.chunks(self.batch_size).map(<[_]>::to_vec).collect::<Vec<_>>())
    }
}

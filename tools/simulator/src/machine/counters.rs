//! What a launch asks of the hardware, for the trace.

use super::registers::{LANES, Mask, lanes};

const SECTOR: u64 = 32;
const BANKS: usize = 32;

#[derive(Default)]
pub struct Counters {
    pub warp_instructions: u64,
    pub mma: u64,
    pub wgmma: u64,
    pub global_bytes: u64,
    pub global_sectors: u64,
    pub shared_wavefronts: u64,
    pub shared_conflicts: u64,
}

fn distinct(values: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut values: Vec<u64> = values.collect();
    values.sort_unstable();
    values.dedup();
    values
}

impl Counters {
    pub fn global_request(&mut self, addresses: &[u64; LANES], mask: Mask, size: usize) {
        self.global_bytes += u64::from(mask.count_ones()) * size as u64;
        self.global_sectors += distinct(lanes(mask).map(|lane| addresses[lane] / SECTOR)).len() as u64;
    }

    /// A request is served in phases of as many lanes as can ask for 128 bytes. A phase takes one wavefront for each
    /// distinct word in its busiest bank.
    pub fn shared_request(&mut self, addresses: &[u64; LANES], mask: Mask, size: usize) {
        let words = size.div_ceil(4);
        let width = LANES / words;
        for first in (0..LANES).step_by(width) {
            let phase = lanes(mask).filter(|lane| (first..first + width).contains(lane));
            let mut banks = [0u64; BANKS];
            // Accesses are aligned, so those that share any bank share their first.
            for word in distinct(phase.map(|lane| addresses[lane] / 4)) {
                banks[word as usize % BANKS] += 1;
            }
            let wavefronts = banks.into_iter().max().unwrap_or(0);
            self.shared_wavefronts += wavefronts;
            self.shared_conflicts += wavefronts.saturating_sub(1);
        }
    }
}

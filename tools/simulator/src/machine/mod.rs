//! Runs a launch: its blocks one after another, and each block's warps in turn between barriers.

pub mod asynchronous;
pub mod counters;
pub mod hazards;
mod order;
pub mod registers;
pub mod spaces;
pub mod warp;

use std::sync::Arc;

use crate::error::{Error, Result, error};
use crate::isa::{Barrier, Op};
use crate::ptx::Kernel;
use counters::Counters;
use registers::{ALL, LANES, Mask, Registers, lanes};
use spaces::Spaces;
use warp::Warp;

/// An error in one lane of the running warp.
pub struct Fault(Box<(Error, usize)>);

impl Error {
    #[cold]
    pub fn at(self, lane: usize) -> Fault {
        Fault(Box::new((self, lane)))
    }
}

pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: usize,
    pub parameter: Vec<u8>,
}

fn coordinates(index: usize, [width, height, _]: [u32; 3]) -> [u32; 3] {
    let (width, height) = (width as usize, height as usize);
    [index % width, index / width % height, index / width / height].map(|coordinate| coordinate as u32)
}

pub fn volume(shape: [u32; 3]) -> usize {
    shape.into_iter().fold(1, |volume, side| volume.saturating_mul(side as usize))
}

impl Launch {
    fn warps(&self) -> usize {
        volume(self.block).div_ceil(LANES)
    }

    fn thread_name(&self, block: usize, thread: usize) -> String {
        format!("block {:?} thread {:?}", coordinates(block, self.grid), coordinates(thread, self.block))
    }

    /// Returns the counters if `counting`.
    pub fn run(&self, counting: bool) -> Result<Option<Counters>> {
        let mut spaces = Spaces::new(self, counting);
        let mut warps: Vec<Warp> = (0..self.warps()).map(|index| Warp::new(index, self.registers())).collect();
        let threads: Vec<_> = (0..warps.len() * LANES).map(|thread| coordinates(thread, self.block)).collect();
        for block in 0..volume(self.grid) {
            spaces.start_block();
            let ([bx, by, bz], [nx, ny, nz], [gx, gy, gz]) = (coordinates(block, self.grid), self.block, self.grid);
            for warp in &mut warps {
                let (index, first) = (warp.index as u32, warp.index * LANES);
                warp.registers.set_special(|lane| {
                    let [x, y, z] = threads[first + lane];
                    [x, y, z, nx, ny, nz, bx, by, bz, gx, gy, gz, lane as u32, index]
                });
                warp.start(ALL >> (first + LANES).saturating_sub(volume(self.block)));
            }
            self.run_block(block, &mut warps, &mut spaces)?;
        }
        let warp_instructions = warps.iter().map(|warp| warp.executed).sum();
        Ok(spaces.counters.map(|counters| Counters { warp_instructions, ..counters }))
    }

    fn registers(&self) -> Registers {
        let layout = &self.kernel.layout;
        let mut registers = Registers::new(layout.rows);
        for (&value, &register) in &layout.constants {
            registers.write(register, ALL, [value; LANES]);
        }
        if let Some(register) = self.kernel.dynamic_shared {
            registers.write(register, ALL, [layout.dynamic_shared_start as u64; LANES]);
        }
        registers
    }

    fn run_block(&self, block: usize, warps: &mut [Warp], spaces: &mut Spaces) -> Result {
        let executed = |warps: &[Warp]| warps.iter().map(|warp| warp.executed).sum::<u64>();
        loop {
            let before = executed(warps);
            for warp in warps.iter_mut() {
                warp.run(&self.kernel, spaces).map_err(|fault| self.locate(fault, block, warp))?;
            }
            if warps.iter().all(|warp| warp.live == 0) {
                break;
            }
            if !self.release_barrier(warps, spaces) && executed(warps) == before {
                return Err(self.deadlock(block, warps, spaces));
            }
        }
        for warp in warps {
            warp.products.finish(&self.kernel).map_err(|error| self.locate(error.at(0), block, warp))?;
            crate::isa::finish_copies(warp, spaces).map_err(|fault| self.locate(fault, block, warp))?;
        }
        Ok(())
    }

    /// The barrier at which every live lane of the warp waits, with its number.
    fn barrier_of(&self, warp: &Warp) -> Option<(&Barrier, u32)> {
        let mut barriers = warp.waiting.iter().map(|path| match &self.kernel.instructions[path.pc].op {
            Op::Barrier(barrier) => Some((barrier, warp.registers.first(barrier.number, path.mask))),
            _ => None,
        });
        let first = barriers.next()??;
        barriers.all(|other| other.is_some_and(|(_, number)| number == first.1)).then_some(first)
    }

    /// Opens one barrier at which enough warps have arrived. Threads that have exited are not waited for.
    fn release_barrier(&self, warps: &mut [Warp], spaces: &mut Spaces) -> bool {
        let barriers: Vec<_> = warps.iter().map(|warp| self.barrier_of(warp)).collect();
        let warps_where = |test: &dyn Fn(usize) -> bool| -> Mask {
            (0..barriers.len()).filter(|&index| test(index)).map(|index| 1 << index).sum()
        };
        let live = warps_where(&|index| warps[index].live != 0);
        for (index, found) in barriers.iter().enumerate() {
            let &Some((barrier, number)) = found else { continue };
            let arrived = warps_where(&|other| barriers[other].is_some_and(|found| found.1 == number));
            let expected = barrier.threads.map(|threads| warps[index].registers.first(threads, warps[index].live));
            if expected.map_or(arrived != live, |threads| arrived.count_ones() * LANES as u32 != threads) {
                continue;
            }
            if arrived == live {
                spaces.order.sync_block();
            } else {
                spaces.order.sync_warps(arrived);
            }
            barrier.reduce(warps, arrived);
            lanes(arrived).for_each(|index| warps[index].release(ALL));
            return true;
        }
        false
    }

    fn locate(&self, fault: Fault, block: usize, warp: &Warp) -> Error {
        let (Error { code, message }, lane) = *fault.0;
        let (kernel, thread) = (&self.kernel, self.thread_name(block, warp.index * LANES + lane));
        Error { code, message: format!("kernel {}, {thread}, at {}: {message}", kernel.name, kernel.listing[warp.pc]) }
    }

    fn deadlock(&self, block: usize, warps: &[Warp], spaces: &Spaces) -> Error {
        let mut stuck: Vec<_> =
            warps.iter().flat_map(|warp| warp.waiting.iter().map(|path| (warp.index, path))).collect();
        stuck.sort_by_key(|(_, path)| path.pc);
        stuck.dedup_by_key(|(_, path)| path.pc);
        let places = stuck.iter().map(|(warp, path)| {
            let thread = self.thread_name(block, warp * LANES + path.mask.trailing_zeros() as usize);
            format!("{thread} waits at {}", self.kernel.listing[path.pc])
        });
        let places = places.chain(spaces.asynchronous.unbalanced()).collect::<Vec<_>>().join("; ");
        error!(CUDA_ERROR_LAUNCH_FAILED, "kernel {}: barrier deadlock: {places}", self.kernel.name)
    }
}

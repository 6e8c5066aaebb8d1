//! Global memory. Each allocation sits in the middle of its own 64 GiB slot of addresses, which is never reused, so a
//! stray or stale pointer cannot land in another allocation.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::config::config;
use crate::error::{Result, ensure, error};
use crate::machine::hazards::Shadow;

const SLOT_BITS: u32 = 36;
const HALF_SLOT: u64 = 1 << (SLOT_BITS - 1);

/// What fresh memory is filled with: a NaN in every floating-point format.
pub const POISON: u8 = 0xFF;

pub struct Allocation {
    pub base: u64,
    pub size: usize,
    pub contents: Mutex<Contents>,
}

pub struct Contents {
    pub bytes: Vec<u8>,
    pub shadow: Shadow,
}

struct Heap {
    live: BTreeMap<u64, Arc<Allocation>>,
    last_slot: u64,
    used: usize,
}

static HEAP: Mutex<Heap> = Mutex::new(Heap { live: BTreeMap::new(), last_slot: 0, used: 0 });

pub fn slot(address: u64) -> u64 {
    address >> SLOT_BITS
}

pub fn available() -> Result<usize> {
    Ok(config()?.memory - HEAP.lock().unwrap().used)
}

pub fn allocate(size: usize) -> Result<u64> {
    ensure!(size > 0, CUDA_ERROR_INVALID_VALUE, "an allocation of zero bytes");
    let slot = {
        let mut heap = HEAP.lock().unwrap();
        let free = (config()?.memory - heap.used).min(HALF_SLOT as usize);
        ensure!(size <= free, CUDA_ERROR_OUT_OF_MEMORY, "out of memory: {size} bytes asked for, {free} free");
        heap.used += size;
        heap.last_slot += 1;
        heap.last_slot
    };
    let base = (slot << SLOT_BITS) + HALF_SLOT;
    let contents = Mutex::new(Contents { bytes: vec![POISON; size], shadow: Shadow::new(size) });
    HEAP.lock().unwrap().live.insert(slot, Arc::new(Allocation { base, size, contents }));
    Ok(base)
}

pub fn free(address: u64) -> Result {
    let mut heap = HEAP.lock().unwrap();
    let size = heap.live.get(&slot(address)).filter(|found| found.base == address).map(|found| found.size);
    heap.used -= size.ok_or_else(|| error!(CUDA_ERROR_INVALID_VALUE, "{address:#x} is not a live allocation"))?;
    heap.live.remove(&slot(address));
    Ok(())
}

/// The allocation whose slot holds `address`.
pub fn find(address: u64) -> Result<Arc<Allocation>> {
    let heap = HEAP.lock().unwrap();
    heap.live.get(&slot(address)).cloned().ok_or_else(|| {
        if (1..=heap.last_slot).contains(&slot(address)) {
            error!(CUDA_ERROR_ILLEGAL_ADDRESS, "use after free: the allocation at {address:#x} has been freed")
        } else {
            error!(CUDA_ERROR_ILLEGAL_ADDRESS, "{address:#x} is not a device address")
        }
    })
}

/// Lends the host `size` bytes at `address`.
pub fn with_bytes(address: u64, size: usize, visit: impl FnOnce(&mut [u8])) -> Result {
    let allocation = find(address)?;
    visit(&mut allocation.contents.lock().unwrap().bytes[allocation.range(address, size)?]);
    Ok(())
}

impl Allocation {
    #[inline(always)]
    pub fn range(&self, address: u64, size: usize) -> Result<Range<usize>> {
        let offset = address.wrapping_sub(self.base) as usize;
        ensure!(
            offset <= self.size && size <= self.size - offset,
            CUDA_ERROR_ILLEGAL_ADDRESS,
            "global overrun: {size} bytes at offset {} of an allocation of {} bytes",
            offset as isize,
            self.size
        );
        Ok(offset..offset + size)
    }
}

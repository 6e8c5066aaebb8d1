//! What the simulator keeps in a `CUtensorMap`, and the swizzle that tensor copies and `wgmma` share.

pub const MAP_BYTES: usize = 128;
const MAGIC: u64 = u64::from_le_bytes(*b"tiledmap");

/// A matrix and a box. Pairs give the inner dimension first.
#[derive(Clone, Copy)]
pub struct TensorMap {
    pub address: u64,
    pub element: u64,
    pub sizes: [u64; 2],
    pub stride: u64,
    pub shape: [u64; 2],
    /// The bytes in a swizzled line: 32, 64 or 128, or 16 for no swizzle.
    pub swizzle: u64,
}

impl TensorMap {
    pub fn encode(self) -> [u64; MAP_BYTES / 8] {
        let Self { address, element, sizes: [width, height], stride, shape: [columns, rows], swizzle } = self;
        [MAGIC, address, element, width, height, stride, columns, rows, swizzle, 0, 0, 0, 0, 0, 0, 0]
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let words: Vec<u64> = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        let [MAGIC, address, element, width, height, stride, columns, rows, swizzle, ..] = words[..] else {
            return None;
        };
        Some(Self { address, element, sizes: [width, height], stride, shape: [columns, rows], swizzle })
    }
}

/// Where a shared address really lies: as many of its bits from 4 up as choose a chunk in a line are flipped by those
/// from 7 up.
#[inline(always)]
pub fn swizzled(address: usize, line: usize) -> usize {
    address ^ address >> 3 & (line - 16)
}

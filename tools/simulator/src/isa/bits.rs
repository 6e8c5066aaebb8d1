//! Logic and bit manipulation.

use super::Op;
use super::decoder::{Class, Decoder};
use crate::machine::registers::Value;
use crate::ptx::{Parsed, syntax::Operand};

pub fn logic(d: &mut Decoder) -> Parsed<Op> {
    macro_rules! on {
        ($t:ty) => {
            match d.opcode {
                "and" => d.binary(|a: $t, b: $t| a & b),
                "or" => d.binary(|a: $t, b: $t| a | b),
                "xor" => d.binary(|a: $t, b: $t| a ^ b),
                _ => d.unary(|a: $t| !a),
            }
        };
    }
    // Narrow values and predicates are read from the low bits of their row, so the bits above do not matter.
    if d.data_type()?.bits == 64 { on!(u64) } else { on!(u32) }
}

pub fn decode(d: &mut Decoder) -> Parsed<Op> {
    let data = d.data_type()?;
    match (d.opcode, data.bits) {
        ("popc", 32) => d.unary(u32::count_ones),
        ("popc", 64) => d.unary(u64::count_ones),
        ("clz", 32) => d.unary(u32::leading_zeros),
        ("clz", 64) => d.unary(u64::leading_zeros),
        ("brev", 32) => d.unary(u32::reverse_bits),
        ("brev", 64) => d.unary(u64::reverse_bits),
        ("bfind", 32) if data.class == Class::Unsigned => {
            let flip = if d.take("shiftamt") { 31 } else { 0 };
            d.unary(move |a: u32| a.checked_ilog2().map_or(u32::MAX, |position| position ^ flip))
        }
        ("bfi", 32) => d.quaternary(insert::<u32>),
        ("bfi", 64) => d.quaternary(insert::<u64>),
        ("prmt", 32) => d.ternary(permute),
        ("shf", 32) => {
            let (left, clamp) = (d.pick(&["l", "r"]) == Some("l"), d.pick(&["clamp", "wrap"]) == Some("clamp"));
            d.ternary(move |low: u32, high: u32, shift: u32| {
                let (pair, shift) = (join(low, high), if clamp { shift.min(32) } else { shift & 31 });
                (if left { pair << shift >> 32 } else { pair >> shift }) as u32
            })
        }
        ("lop3", 32) if matches!(d.upcoming().last(), Some(Operand::Literal(_))) => d.quaternary(look_up),
        _ => d.unsupported(),
    }
}

pub fn join(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn insert<T: Value>(field: T, into: T, start: u32, length: u32) -> T {
    let mask = (!u64::MAX.unbounded_shl(length & 0xFF)).unbounded_shl(start & 0xFF);
    T::decode(into.encode() & !mask | field.encode().unbounded_shl(start & 0xFF) & mask)
}

/// Each nibble of `selector` picks one of eight bytes, or with its top bit that byte's sign.
fn permute(low: u32, high: u32, selector: u32) -> u32 {
    (0..4).fold(0, |result, index| {
        let nibble = selector >> (4 * index);
        let byte = (join(low, high) >> (8 * (nibble & 7))) as i8;
        result | u32::from((if nibble & 8 == 0 { byte } else { byte >> 7 }) as u8) << (8 * index)
    })
}

fn look_up(a: u32, b: u32, c: u32, table: u32) -> u32 {
    (0..8).filter(|row| table >> row & 1 != 0).fold(0, |result, row| {
        let term = |value: u32, bit: u32| if row & bit != 0 { value } else { !value };
        result | term(a, 4) & term(b, 2) & term(c, 1)
    })
}

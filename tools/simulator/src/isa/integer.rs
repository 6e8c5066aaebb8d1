//! Integer arithmetic and comparison.

use super::Op;
use super::decoder::{Class, Decoder};
use crate::ptx::Parsed;

/// Decodes the instruction for the type `$t`. `$double` holds a full product, and `$wide` is what `.wide` gives.
macro_rules! arithmetic {
    ($d:ident, $t:ty, $double:ty, $wide:ty) => {{
        const BITS: u32 = <$t>::BITS;
        let product = |a: $t, b: $t| <$double>::from(a) * <$double>::from(b);
        let high = move |a, b| (product(a, b) >> BITS) as $t;
        let variant = match $d.opcode {
            "mul" | "mad" => $d.pick(&["lo", "hi", "wide"]),
            "setp" => $d.pick(&["eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs"]),
            _ => None,
        };
        match ($d.opcode, variant.unwrap_or("")) {
            ("add", _) => $d.binary(<$t>::wrapping_add),
            ("sub", _) => $d.binary(<$t>::wrapping_sub),
            ("mul", "lo") => $d.binary(<$t>::wrapping_mul),
            ("mul", "hi") => $d.binary(high),
            ("mul", "wide") => $d.binary(move |a, b| product(a, b) as $wide),
            ("mad", "lo") => $d.ternary(|a: $t, b, c| a.wrapping_mul(b).wrapping_add(c)),
            ("mad", "hi") => $d.ternary(move |a, b, c| high(a, b).wrapping_add(c)),
            ("mad", "wide") => $d.ternary(move |a, b, c| (product(a, b) as $wide).wrapping_add(c)),
            // Dividing by zero does not trap, and its result is unspecified.
            ("div", _) => $d.binary(|a: $t, b: $t| if b == 0 { !0 } else { a.wrapping_div(b) }),
            ("rem", _) => $d.binary(|a: $t, b: $t| if b == 0 { !0 } else { a.wrapping_rem(b) }),
            ("min", _) => $d.binary(<$t>::min),
            ("max", _) => $d.binary(<$t>::max),
            ("neg", _) => $d.unary(<$t>::wrapping_neg),
            ("abs", _) => $d.unary(|a: $t| a.max(a.wrapping_neg())),
            ("shl", _) => $d.binary(<$t>::unbounded_shl),
            ("shr", _) => $d.binary(<$t>::unbounded_shr),
            ("bfe", _) => $d.ternary(|a: $t, start: u32, length: u32| {
                let unused = BITS.saturating_sub(length & 0xFF);
                a.unbounded_shr(start & 0xFF).unbounded_shl(unused).unbounded_shr(unused)
            }),
            ("setp", "eq") => $d.binary(|a: $t, b: $t| a == b),
            ("setp", "ne") => $d.binary(|a: $t, b: $t| a != b),
            ("setp", "lt" | "lo") => $d.binary(|a: $t, b: $t| a < b),
            ("setp", "le" | "ls") => $d.binary(|a: $t, b: $t| a <= b),
            ("setp", "gt" | "hi") => $d.binary(|a: $t, b: $t| a > b),
            ("setp", "ge" | "hs") => $d.binary(|a: $t, b: $t| a >= b),
            _ => $d.unsupported(),
        }
    }};
}

pub fn decode(d: &mut Decoder) -> Parsed<Op> {
    let data = d.data_type()?;
    match (data.class, data.bits) {
        (Class::Unsigned, 16) => arithmetic!(d, u16, u32, u32),
        (Class::Unsigned, 32) => arithmetic!(d, u32, u64, u64),
        (Class::Unsigned, 64) => arithmetic!(d, u64, u128, u64),
        (Class::Signed, 16) => arithmetic!(d, i16, i32, i32),
        (Class::Signed, 32) => arithmetic!(d, i32, i64, i64),
        (Class::Signed, 64) => arithmetic!(d, i64, i128, i64),
        _ => d.unsupported(),
    }
}

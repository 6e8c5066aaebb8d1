//! Moves and conversions.

use half::bf16;

use super::Op;
use super::decoder::{Class, Decoder, Type};
use super::float::{FLOAT_ROUNDINGS, Limits, Rounding};
use crate::machine::registers::{LANES, Mask, Register, Registers, each_lane, select, vectorised};
use crate::ptx::{Parsed, syntax::Operand};

/// Reads a register of either width.
#[inline(always)]
pub fn read_any(registers: &Registers, register: Register) -> [u64; LANES] {
    if register.wide {
        return registers.read(register);
    }
    let values = registers.read::<u32>(register);
    each_lane(|lane| values[lane].into())
}

/// Writes as much of each value as the register holds.
#[inline(always)]
pub fn write_any(registers: &mut Registers, register: Register, mask: Mask, values: [u64; LANES]) {
    if register.wide {
        registers.write(register, mask, values);
    } else {
        registers.write(register, mask, each_lane(|lane| values[lane] as u32));
    }
}

pub fn mov(d: &mut Decoder) -> Parsed<Op> {
    let bits = d.data_type()?.bits;
    if !d.upcoming().iter().any(|operand| matches!(operand, Operand::Vector(_))) {
        return if bits == 64 { d.unary(|a: u64| a) } else { d.unary(|a: u32| a) };
    }
    let (targets, sources) = (d.vector()?, d.vector()?);
    let (target_bits, source_bits) = (bits as usize / targets.len(), bits as usize / sources.len());
    let source_mask = u64::MAX >> (64 - source_bits);
    Ok(Op::Compute(Box::new(move |registers, mask| {
        vectorised(|| {
            let mut packed = [0; LANES];
            for (index, &source) in sources.iter().enumerate() {
                let part = read_any(registers, source);
                packed = each_lane(|lane| packed[lane] | (part[lane] & source_mask) << (index * source_bits));
            }
            for (index, &target) in targets.iter().enumerate() {
                write_any(registers, target, mask, each_lane(|lane| packed[lane] >> (index * target_bits)));
            }
        })
    })))
}

pub fn selp(d: &mut Decoder) -> Parsed<Op> {
    if d.data_type()?.bits == 64 {
        d.ternary(|yes: u64, no, condition| select(condition, yes, no))
    } else {
        d.ternary(|yes: u32, no, condition| select(condition, yes, no))
    }
}

#[inline(always)]
fn to_bf16(value: f32) -> u32 {
    select(value.is_nan(), 0x7FFF, bf16::from_f32_const(value).to_bits().into())
}

pub fn cvt(d: &mut Decoder) -> Parsed<Op> {
    if d.take("bf16x2") {
        d.require(&["rn", "f32"])?;
        return d.binary(|high, low| to_bf16(high) << 16 | to_bf16(low));
    }
    if let Some(first) = d.has("bf16").then(|| d.pick(&["bf16", "f32"])) {
        let narrowing = first == Some("bf16");
        d.require(if narrowing { &["rn", "f32"] } else { &["bf16"] })?;
        return if narrowing { d.unary(to_bf16) } else { d.unary(|bits: u32| bits << 16) };
    }
    let (to, from) = (d.data_type()?, d.data_type()?);
    match (to.class, from.class) {
        (Class::Float, Class::Float) => {
            let (limits, mode) = (Limits::take(d), take_integer_rounding(d));
            d.unary(move |a| limits.output(mode.map_or(a, |mode| round(limits.input(a), mode))))
        }
        (Class::Float, _) => to_float(d, from),
        (_, Class::Float) => {
            let limits = Limits::take(d);
            let Some(mode) = take_integer_rounding(d) else { return d.unsupported() };
            let least = if to.class == Class::Signed { -1i128 << (to.bits - 1) } else { 0 };
            let most = least + (1 << to.bits) - 1;
            any_width(d, move |bits| {
                (round(limits.input(f32::from_bits(bits as u32)), mode) as i128).clamp(least, most) as u64
            })
        }
        _ => any_width(d, move |value| to.extend(from.extend(value))),
    }
}

/// A conversion may name registers that are wider than its types.
fn any_width(d: &mut Decoder, convert: impl Fn(u64) -> u64 + Send + Sync + 'static) -> Parsed<Op> {
    let (target, source) = (d.register()?, d.register()?);
    Ok(Op::Compute(Box::new(move |registers, mask| {
        vectorised(|| {
            let values = read_any(registers, source);
            write_any(registers, target, mask, each_lane(|lane| convert(values[lane])));
        })
    })))
}

fn to_float(d: &mut Decoder, from: Type) -> Parsed<Op> {
    let Some(mode) = Rounding::take(d, FLOAT_ROUNDINGS) else { return d.unsupported() };
    match (mode, from.class, from.bits) {
        (Rounding::Nearest, Class::Signed, 32) => d.unary(|a: i32| a as f32),
        (Rounding::Nearest, Class::Unsigned, 32) => d.unary(|a: u32| a as f32),
        _ => any_width(d, move |bits| {
            let bits = from.extend(bits);
            let exact = if from.class == Class::Signed { i128::from(bits as i64) } else { i128::from(bits) };
            let nearest = exact as f32;
            mode.correct(nearest, (exact - nearest as i128) as f64).to_bits().into()
        }),
    }
}

fn take_integer_rounding(d: &mut Decoder) -> Option<Rounding> {
    Rounding::take(d, ["rni", "rzi", "rmi", "rpi"])
}

#[inline(always)]
fn round(value: f32, mode: Rounding) -> f32 {
    match mode {
        Rounding::Nearest => value.round_ties_even(),
        Rounding::Zero => value.trunc(),
        Rounding::Down => value.floor(),
        Rounding::Up => value.ceil(),
    }
}

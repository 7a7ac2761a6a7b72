//! One tight loop for each operation and type.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use itertools::izip;

use crate::{BinaryOp, CompareOp, Op, Scalar, Type, UnaryOp};

/// Fills the bytes of a result from those of up to three arguments. `Bool` lanes are bytes that hold 0 or 1.
pub type Routine = fn(&mut [u8], [&[u8]; 3]);

/// A [`Routine`] that computes each lane from the same lane of the arguments.
macro_rules! each_lane {
    (|$a:ident: $A:ty| $body:expr) => {
        |out, [a, ..]| fill(out, lanes::<$A>(a).map(|$a| $body))
    };
    (|$a:ident: $A:ty, $b:ident: $B:ty| $body:expr) => {
        |out, [a, b, _]| fill(out, lanes::<$A>(a).zip(lanes::<$B>(b)).map(|($a, $b)| $body))
    };
    (|$a:ident: $A:ty, $b:ident: $B:ty, $c:ident: $C:ty| $body:expr) => {
        |out, [a, b, c]| fill(out, izip!(lanes::<$A>(a), lanes::<$B>(b), lanes::<$C>(c)).map(|($a, $b, $c)| $body))
    };
}

/// Evaluates `$body` with `$T` as the Rust type of a scalar from one of the named families.
macro_rules! with_type {
    (integer $scalar:expr, $T:ident => $body:expr) => {
        with_type!($scalar, $T, $body, I8 i8, I16 i16, I32 i32, I64 i64, Bool | U8 u8, U16 u16, U32 u32; u64)
    };
    (float $scalar:expr, $T:ident => $body:expr) => {
        with_type!($scalar, $T, $body, F32 f32; f64)
    };
    (any $scalar:expr, $T:ident => $body:expr) => {
        if $scalar.is_float() { with_type!(float $scalar, $T => $body) } else { with_type!(integer $scalar, $T => $body) }
    };
    (bits $scalar:expr, $T:ident => $body:expr) => {
        with_type!(Scalar::integer($scalar.size(), false), $T, $body, U8 u8, U16 u16, U32 u32; u64)
    };
    (factor $scalar:expr, $T:ident => $body:expr) => {
        with_type!($scalar, $T, $body, I8 i8, U8 u8, I16 i16; u16)
    };
    ($scalar:expr, $T:ident, $body:expr, $($($variant:ident)|+ $rust:ty),*; $otherwise:ty) => {
        match $scalar {
            $($(Scalar::$variant)|+ => { type $T = $rust; $body })*
            _ => { type $T = $otherwise; $body }
        }
    };
}

fn lanes<T: Pod>(bytes: &[u8]) -> impl Iterator<Item = T> {
    cast_slice(bytes).iter().copied()
}

fn fill<T: Pod>(out: &mut [u8], values: impl Iterator<Item = T>) {
    cast_slice_mut(out).iter_mut().zip(values).for_each(|(lane, value)| *lane = value);
}

/// The routine of a verified operation, if it is one that only computes.
pub fn routine(op: &Op, args: &[Type], result: Scalar) -> Option<Routine> {
    Some(match *op {
        Op::LaneIndex => with_type!(any result, T => |out, _| fill(out, (0..usize::MAX).map(|lane| lane as T))),
        Op::LanesBelow => |out, [count, ..]| {
            let count = cast_slice::<u8, i64>(count)[0].clamp(0, out.len() as i64) as usize;
            out[..count].fill(1);
            out[count..].fill(0);
        },
        Op::Unary(op) => unary(op, result)?,
        Op::Binary(op) => binary(op, result)?,
        Op::Compare(op) => compare(op, args[0].scalar),
        // The product is exact as a double, and this is far quicker than a fused operation in software.
        Op::MulAdd if result == Scalar::F32 => {
            each_lane!(|a: f32, b: f32, c: f32| (f64::from(a) * f64::from(b) + f64::from(c)) as f32)
        }
        Op::MulAdd => each_lane!(|a: f64, b: f64, c: f64| a.mul_add(b, c)),
        Op::Dot if result == Scalar::F32 => each_lane!(|sum: f32, a: u32, b: u32| {
            let product =
                |rise: u32| f32::from_bits((a << rise) & 0xffff_0000) * f32::from_bits((b << rise) & 0xffff_0000);
            sum + (product(16) + product(0))
        }),
        Op::Dot => with_type!(factor args[1].scalar, A => with_type!(factor args[2].scalar, B => dot::<A, B>)),
        Op::Select if args[0].lanes == 1 => |out, [holds, a, b]| out.copy_from_slice(if holds[0] != 0 { a } else { b }),
        Op::Select => with_type!(bits result, T => each_lane!(|holds: u8, a: T, b: T| if holds != 0 { a } else { b })),
        Op::Cast => cast(args[0].scalar, result),
        Op::Bitcast => |out, [x, ..]| out.copy_from_slice(x),
        Op::Splat => with_type!(bits result, T => |out, [x, ..]| cast_slice_mut(out).fill(cast_slice::<u8, T>(x)[0])),
        Op::Offset => binary(BinaryOp::Add, Scalar::U64)?,
        _ => return None,
    })
}

fn unary(op: UnaryOp, scalar: Scalar) -> Option<Routine> {
    if scalar.is_float() {
        return Some(with_type!(float scalar, T => match op {
            UnaryOp::Neg => each_lane!(|x: T| -x),
            UnaryOp::Abs => each_lane!(|x: T| x.abs()),
            UnaryOp::Sqrt => each_lane!(|x: T| x.sqrt()),
            UnaryOp::Floor => each_lane!(|x: T| x.floor()),
            UnaryOp::Ceil => each_lane!(|x: T| x.ceil()),
            UnaryOp::Trunc => each_lane!(|x: T| x.trunc()),
            UnaryOp::Round => each_lane!(|x: T| x.round_ties_even()),
            UnaryOp::Not => return None,
        }));
    }
    Some(match op {
        UnaryOp::Not if scalar == Scalar::Bool => each_lane!(|x: u8| x ^ 1),
        UnaryOp::Not => each_lane!(|x: u8| !x),
        UnaryOp::Neg => with_type!(bits scalar, T => each_lane!(|x: T| x.wrapping_neg())),
        UnaryOp::Abs => with_type!(integer scalar, T => each_lane!(|x: T| x.abs_diff(0))),
        _ => return None,
    })
}

pub fn binary(op: BinaryOp, scalar: Scalar) -> Option<Routine> {
    Some(match (op, scalar.is_float()) {
        (BinaryOp::Min, _) => with_type!(any scalar, T => each_lane!(|a: T, b: T| if b < a { b } else { a })),
        (BinaryOp::Max, _) => with_type!(any scalar, T => each_lane!(|a: T, b: T| if b > a { b } else { a })),
        (BinaryOp::Add, true) => with_type!(float scalar, T => each_lane!(|a: T, b: T| a + b)),
        (BinaryOp::Sub, true) => with_type!(float scalar, T => each_lane!(|a: T, b: T| a - b)),
        (BinaryOp::Mul, true) => with_type!(float scalar, T => each_lane!(|a: T, b: T| a * b)),
        (BinaryOp::Div, true) => with_type!(float scalar, T => each_lane!(|a: T, b: T| a / b)),
        (BinaryOp::Scale, true) => {
            with_type!(float scalar, T => each_lane!(|a: T, b: T| libm::Libm::<T>::ldexp(a, b as i32)))
        }
        (BinaryOp::Add, false) => with_type!(bits scalar, T => each_lane!(|a: T, b: T| a.wrapping_add(b))),
        (BinaryOp::Sub, false) => with_type!(bits scalar, T => each_lane!(|a: T, b: T| a.wrapping_sub(b))),
        (BinaryOp::Mul, false) => with_type!(bits scalar, T => each_lane!(|a: T, b: T| a.wrapping_mul(b))),
        (BinaryOp::Div, false) => {
            with_type!(integer scalar, T => each_lane!(|a: T, b: T| if b == 0 { 0 } else { a.wrapping_div(b) }))
        }
        (BinaryOp::Rem, false) => {
            with_type!(integer scalar, T => each_lane!(|a: T, b: T| a.checked_rem(b).unwrap_or(0)))
        }
        (BinaryOp::And, false) => each_lane!(|a: u8, b: u8| a & b),
        (BinaryOp::Or, false) => each_lane!(|a: u8, b: u8| a | b),
        (BinaryOp::Xor, false) => each_lane!(|a: u8, b: u8| a ^ b),
        (BinaryOp::Shl, false) => with_type!(bits scalar, T => each_lane!(|a: T, b: T| a.wrapping_shl(b as _))),
        (BinaryOp::Shr, false) => with_type!(integer scalar, T => each_lane!(|a: T, b: T| a.wrapping_shr(b as _))),
        _ => return None,
    })
}

pub fn compare(op: CompareOp, scalar: Scalar) -> Routine {
    with_type!(any scalar, T => match op {
        CompareOp::Eq => each_lane!(|a: T, b: T| u8::from(a == b)),
        CompareOp::Ne => each_lane!(|a: T, b: T| u8::from(a != b)),
        CompareOp::Lt => each_lane!(|a: T, b: T| u8::from(a < b)),
        CompareOp::Le => each_lane!(|a: T, b: T| u8::from(a <= b)),
    })
}

pub fn cast(from: Scalar, to: Scalar) -> Routine {
    with_type!(any from, A => match to {
        Scalar::Bool => each_lane!(|x: A| u8::from(x != A::default())),
        _ => with_type!(any to, B => each_lane!(|x: A| x as B)),
    })
}

fn dot<A: Pod + Into<i32>, B: Pod + Into<i32>>(out: &mut [u8], [sums, a, b]: [&[u8]; 3]) {
    let group = size_of::<i32>() / size_of::<A>();
    let (a, b) = (cast_slice::<u8, A>(a).chunks_exact(group), cast_slice::<u8, B>(b).chunks_exact(group));
    let add_product = |sum: i32, (&a, &b): (&A, &B)| sum.wrapping_add(a.into().wrapping_mul(b.into()));
    fill(out, izip!(lanes::<i32>(sums), a, b).map(|(sum, a, b)| a.iter().zip(b).fold(sum, add_product)));
}

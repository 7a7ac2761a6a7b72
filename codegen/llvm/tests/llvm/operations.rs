//! Every operation, compiled against interpreted.
//!
//! With `KILN_AARCH64_ROOT` set to a folder such as `/usr/aarch64-linux-gnu`, they also run under `qemu-aarch64`.

use itertools::iproduct;
use kiln_loops::BinaryOp::{Add, And, Div, Max, Min, Mul, Or, Rem, Scale, Shl, Shr, Sub, Xor};
use kiln_loops::Scalar::{Bool, F32, F64, I8, I16, I32, I64, Ptr, U8, U16, U64};
use kiln_loops::UnaryOp::{Abs, Ceil, Floor, Neg, Not, Round, Sqrt, Trunc};
use kiln_loops::{AtomicOp, CompareOp, Op, Scalar, Val, math};
use kiln_tensor::DType;

use crate::differential::{SCALARS, Strip, Suite};

const LANES: &[usize] = &[1, 4, 8, 16];
/// For what LLVM is given in the same way at any width.
const FEW_LANES: &[usize] = &[1, 16];

#[test]
fn arithmetic() {
    let mut suite = Suite::default();
    for t in SCALARS {
        let (unary, binary) = match t {
            Bool => (&[Not][..], &[Min, Max, And, Or, Xor][..]),
            F32 | F64 => (&[Neg, Abs, Sqrt, Floor, Ceil, Trunc, Round][..], &[Add, Sub, Mul, Div, Min, Max][..]),
            _ => (&[Neg, Not, Abs][..], &[Add, Sub, Mul, Div, Rem, Min, Max, And, Or, Xor, Shl, Shr][..]),
        };
        for &op in unary {
            suite.exact(&format!("{op:?} {t}"), LANES, |s| s.operand(t, 0).unary(op));
        }
        for &op in binary {
            suite.exact(&format!("{op:?} {t}"), LANES, |s| s.operand(t, 0).binary(op, s.operand(t, 1)));
        }
        for op in [CompareOp::Eq, CompareOp::Ne, CompareOp::Lt, CompareOp::Le] {
            suite.exact(&format!("{op:?} {t}"), LANES, |s| s.operand(t, 0).compare(op, s.operand(t, 1)));
        }
    }
    for (t, op, constant) in iproduct!([I8, I32, U64, F32], [Div, Min, Max], [0, -1, 7]) {
        suite.exact(&format!("{op:?} {t} by {constant}"), FEW_LANES, |s| s.operand(t, 0).binary(op, constant));
    }
    for (t, factor) in [(F32, 1), (F64, 15)] {
        // These products are exact, so fusing cannot matter.
        suite.exact(&format!("MulAdd {t}"), LANES, |s| {
            s.operand(I16, 0).cast(t).mul_add(s.operand(I8, 1).cast(t), s.operand(t, 2))
        });
        suite.exact(&format!("Scale {t}"), LANES, |s| {
            s.operand(I16, 0).cast(t).binary(Scale, s.operand(I8, 1).cast(t) * factor)
        });
    }
    suite.check();
}

#[test]
fn conversions() {
    let mut suite = Suite::default();
    for (from, to) in iproduct!(SCALARS, SCALARS) {
        let lanes = if from.is_float() || to.is_float() { LANES } else { FEW_LANES };
        suite.exact(&format!("{from} to {to}"), lanes, |s| s.operand(from, 0).cast(to));
    }
    for (from, to) in [(F32, I32), (U64, F64), (I32, U8), (F64, I16)] {
        suite.exact(&format!("{from} as {to}"), LANES, |s| s.operand(from, 0).bitcast(to));
    }
    suite.exact("bytes as words", &[4, 16], |s| s.operand(U8, 0).bitcast(I32));
    suite.exact("pointers", &[1], |s| {
        let moved = s.operand(I32, 0).cast(Ptr).offset(s.operand(I64, 1));
        moved.lt(s.operand(U64, 2).bitcast(Ptr)).select(moved, 0).bitcast(I64)
    });
    suite.check();
}

#[test]
fn across_lanes() {
    let mut suite = Suite::default();
    let lanes = &[1, 3, 4, 8, 16];
    for t in [Bool, I8, U16, I64, F32, F64] {
        suite.exact(&format!("Splat {t}"), lanes, |s| s.uniform(t, 0).splat(s.lanes));
        suite.exact(&format!("Select {t}"), lanes, |s| s.operand(Bool, 2).select(s.operand(t, 0), s.operand(t, 1)));
        suite.exact(&format!("Select all {t}"), lanes, |s| condition(s).select(s.operand(t, 0), s.operand(t, 1)));
        for count in [1, 7] {
            suite.exact(&format!("Shuffle {count} {t}"), lanes, |s| {
                s.operand(t, 0)
                    .shuffle(s.operand(t, 1), (1..=count).map(|i| i * 3 / 2 * (s.lanes / 3 + 1) % (2 * s.lanes)))
            });
        }
        for op in [Add, Mul, Min, Max, And, Or] {
            if !matches!((t, op), (Bool, Add | Mul) | (F32 | F64, And | Or)) {
                suite.exact(&format!("Reduce {op:?} {t}"), &[3, 4, 9, 16], |s| s.operand(t, 1).reduce(op));
            }
        }
        if t != Bool {
            suite.exact(&format!("LaneIndex {t}"), lanes, |s| s.builder.lane_index(t.x(s.lanes)));
        }
    }
    suite.exact("LanesBelow", lanes, |s| s.builder.lanes_below(s.lanes, s.uniform(I64, 1)));
    for (a, b) in iproduct!([I8, U8], [I8, U8]).chain(iproduct!([I16, U16], [I16, U16])) {
        suite.exact(&format!("Dot {a} {b}"), &[4, 12, 16, 32, 64, 96], |s| {
            let sums = s.pointer(I32, 2).load(I32.x(s.lanes * a.size() / 4));
            sums.add_dot(s.operand(a, 0), s.operand(b, 1))
        });
    }
    suite.exact("Dot of bfloat16", &[4, 12, 16, 32], |s| {
        // Small whole numbers leave nothing to round.
        let factor = |operand| (s.operand(I8, operand).cast(F32).bitcast(I32) >> 16).cast(U16);
        s.builder.int(F32.x(s.lanes / 2), 7).add_dot(factor(0), factor(1)).cast(I32)
    });
    suite.check();
}

fn condition(s: Strip) -> Val {
    s.uniform(I32, 1).lt(3)
}

/// What `write` leaves in memory that held an operand.
fn written<'b>(s: Strip<'b>, t: Scalar, write: impl FnOnce(Val<'b>)) -> Val<'b> {
    let ty = t.x(s.lanes);
    let space = s.builder.alloca(ty.size());
    space.store(s.operand(t, 2));
    write(space);
    space.load(ty)
}

#[test]
fn memory() {
    let masks: [fn(Strip) -> Option<Val>; 3] = [|_| None, |s| Some(condition(s)), |s| Some(s.operand(I8, 1).lt(3))];
    let mut suite = Suite::default();
    for (t, (kind, mask)) in iproduct!([Bool, U8, I16, F32, F64], masks.into_iter().enumerate()) {
        // Lanes that are off point far outside.
        let indices: for<'b> fn(Strip<'b>, Option<Val<'b>>) -> Val<'b> = |s, mask| {
            let inside = s.operand(U8, 0).cast(I64) % s.lanes;
            mask.map_or(inside, |mask| mask.select(inside, 1_i64 << 33))
        };
        suite.exact(&format!("Load {t} {kind}"), LANES, |s| s.pointer(t, 0).load_masked(t.x(s.lanes), mask(s)));
        suite.exact(&format!("Store {t} {kind}"), LANES, |s| {
            written(s, t, |at| at.store_masked(s.operand(t, 0), mask(s)))
        });
        suite.exact(&format!("Gather {t} {kind}"), LANES, |s| s.pointer(t, 0).gather(t, indices(s, mask(s)), mask(s)));
        suite.exact(&format!("Scatter {t} {kind}"), LANES, |s| {
            written(s, t, |at| at.scatter(indices(s, mask(s)), s.operand(t, 1), mask(s)))
        });
    }
    suite.exact("null is not touched", LANES, |s| {
        let pointer = condition(s).select(s.pointer(F32, 0), 0);
        [1, 2].into_iter().for_each(|level| pointer.prefetch(level));
        pointer.load_masked(F32.x(s.lanes), Some(condition(s)))
    });
    suite.exact("atomics", &[1], |s| {
        let (cell, [a, b, c]) = (s.builder.alloca(8), [0, 1, 2].map(|which| s.operand(I64, which)));
        let atomic =
            |op, args: &[Val], results: &[_]| s.builder.effect(Op::Atomic(op), &[&[cell], args].concat(), results);
        atomic(AtomicOp::Store, &[a], &[]);
        let stored = atomic(AtomicOp::CompareExchange, &[b, c], &[Bool.into()])[0];
        let old = atomic(AtomicOp::Add, &[b], &[I64.into()])[0];
        s.builder.effect(Op::Pause, &[], &[]);
        atomic(AtomicOp::Load, &[], &[I64.into()])[0] * 5 + old * 2 + stored.cast(I64)
    });
    suite.check();
}

#[test]
fn control_flow() {
    let mut suite = Suite::default();
    suite.exact("For", LANES, |s| {
        let [start, end, step] = [0, 1, 2].map(|which| s.uniform(I8, which).cast(I64));
        let initial = [s.operand(I64, 0), s.operand(I64, 1)];
        s.builder.fold(start, end, step.max(1), &initial, |i, last| vec![last[1] + i, last[0]])[0]
    });
    suite.exact("Loop", LANES, |s| {
        s.builder
            .repeat(&[s.uniform(U16, 1), s.operand(I32, 0)], |last| (last[0].gt(2), vec![last[0] / 3, last[1] * 3]))[1]
    });
    suite.exact("If", LANES, |s| {
        s.builder.branch(condition(s), || vec![s.operand(F32, 0)], || vec![s.operand(F32, 2)])[0]
    });
    suite.exact("Return", LANES, |s| {
        let leave = || {
            s.builder.ret(None);
            vec![s.builder.int(I8.x(s.lanes), 0)]
        };
        s.builder.branch(s.uniform(I8, 2).eq(33), leave, || vec![s.operand(I8, 0)])[0]
    });
    suite.check();
}

#[test]
fn math_functions() {
    use math::*;
    let functions: [fn(Val) -> Val; 18] =
        [exp, expm1, log, log1p, tanh, erf, sigmoid, sin, cos, tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh];
    let mut suite = Suite::default();
    for t in [F32, F64] {
        for (index, function) in functions.into_iter().enumerate() {
            suite.close(&format!("function {index} {t}"), FEW_LANES, 6.0, |s| function(s.operand(t, 0)));
            suite.close(&format!("function {index} {t} of small"), &[4], 6.0, |s| {
                function((s.operand(I8, 0).cast(t) + s.operand(I8, 1).cast(t) / 128) / 23)
            });
        }
        suite.close(&format!("pow {t}"), FEW_LANES, 2.0, |s| pow(s.operand(t, 0), s.operand(t, 1)));
        suite.exact(&format!("fmod {t}"), FEW_LANES, |s| fmod(s.operand(t, 0), s.operand(t, 1)));
    }
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.is_narrow_float()) {
        suite.exact(dtype.name(), FEW_LANES, |s| widen(dtype, narrow(dtype, s.operand(F32, 0), false)));
    }
    suite.check();
}

//! The text form.
//!
//! ```text
//! kernel @double(%0: ptr, %1: i64) {
//!   %2: i64 = const 0
//!   %3: i64 = const 4
//!   for %2, %1, %3 (%4: i64) {
//!     %5: ptr = offset %0, %4
//!     %6: f32 = load %5
//!     %7: f32 = add %6, %6
//!     store %5, %7
//!   }
//! }
//! ```

use std::fmt::{self, Debug, Display, Formatter};

use itertools::Itertools;

use crate::{AtomicOp, Block, Callee, Function, Inst, Module, Op, Scalar, Type, ValueId};

impl Display for Scalar {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(&keyword(self))
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if self.lanes == 1 { write!(f, "{}", self.scalar) } else { write!(f, "{}x{}", self.scalar, self.lanes) }
    }
}

impl Display for ValueId {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

/// The mnemonic and its immediate operands.
impl Display for Op {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Op::Const(bits) => write!(f, "const {bits:#x}"),
            Op::LaneIndex => f.write_str("lane_index"),
            Op::LanesBelow => f.write_str("lanes_below"),
            Op::Unary(op) => f.write_str(&keyword(op)),
            Op::Binary(op) => f.write_str(&keyword(op)),
            Op::Compare(op) => f.write_str(&keyword(op)),
            Op::MulAdd => f.write_str("mul_add"),
            Op::Shuffle(lanes) => write!(f, "shuffle {lanes:?}"),
            Op::Reduce(op) => write!(f, "reduce.{}", keyword(op)),
            Op::Address(name) => write!(f, "address {}", Symbol(name)),
            Op::Alloca(bytes) => write!(f, "alloca {bytes}"),
            Op::Prefetch(level) => write!(f, "prefetch.{level}"),
            Op::Atomic(AtomicOp::CompareExchange) => f.write_str("atomic.compare_exchange"),
            Op::Atomic(op) => write!(f, "atomic.{}", keyword(op)),
            Op::CpuSupported => f.write_str("cpu_supported"),
            Op::Call(Callee::Named(name)) => write!(f, "call {}", Symbol(name)),
            Op::Call(Callee::Indirect) => f.write_str("call_indirect"),
            Op::For(_) => f.write_str("for"),
            Op::Loop(_) => f.write_str("loop"),
            Op::If(_) => f.write_str("if"),
            plain => f.write_str(&keyword(plain)),
        }
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{} {}({}) ", keyword(self.linkage), Symbol(&self.name), self.declarations(&self.body.params))?;
        self.write_block(f, &self.body, 0)
    }
}

/// Data is listed with its size but not its bytes.
impl Display for Module {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        for data in &self.data {
            writeln!(f, "data {}[{}]", Symbol(&data.name), data.size)?;
        }
        for (index, function) in self.functions.iter().enumerate() {
            let gap = if index == 0 && self.data.is_empty() { "" } else { "\n" };
            writeln!(f, "{gap}{function}")?;
        }
        Ok(())
    }
}

impl Function {
    /// An instruction without its blocks.
    pub(crate) fn headline(&self, inst: &Inst) -> impl Display {
        fmt::from_fn(move |f| {
            if !inst.results.is_empty() {
                write!(f, "{} = ", self.declarations(&inst.results))?;
            }
            match (&inst.op, inst.results.first().and_then(|result| self.types.get(result.0 as usize))) {
                (&Op::Const(bits), Some(ty)) => write!(f, "const {}", literal(ty.scalar, bits))?,
                (op, _) => write!(f, "{op}")?,
            }
            if inst.args.is_empty() { Ok(()) } else { write!(f, " {}", inst.args.iter().format(", ")) }
        })
    }

    fn declarations(&self, values: &[ValueId]) -> impl Display {
        values.iter().format_with(", ", |value, emit| match self.types.get(value.0 as usize) {
            Some(ty) => emit(&format_args!("{value}: {ty}")),
            None => emit(value),
        })
    }

    fn write_block(&self, f: &mut Formatter, block: &Block, depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        writeln!(f, "{{")?;
        for inst in &block.insts {
            write!(f, "{indent}  {}", self.headline(inst))?;
            for (index, inner) in inst.op.blocks().iter().enumerate() {
                if index > 0 && *inner == Block::default() {
                    continue;
                }
                f.write_str(if index > 0 { " else " } else { " " })?;
                if !inner.params.is_empty() {
                    write!(f, "({}) ", self.declarations(&inner.params))?;
                }
                self.write_block(f, inner, depth + 1)?;
            }
            writeln!(f)?;
        }
        if !block.yields.is_empty() {
            writeln!(f, "{indent}  yield {}", block.yields.iter().format(", "))?;
        }
        write!(f, "{indent}}}")
    }
}

/// A name, quoted unless it is a plain word.
struct Symbol<'a>(&'a str);

impl Display for Symbol<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let is_plain = !self.0.is_empty() && self.0.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c));
        if is_plain { write!(f, "@{}", self.0) } else { write!(f, "@{:?}", self.0) }
    }
}

fn keyword(variant: impl Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

/// A constant that reads back to the same bits.
fn literal(scalar: Scalar, bits: u64) -> String {
    let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits));
    match scalar {
        Scalar::Bool => (bits != 0).to_string(),
        Scalar::F32 if !single.is_nan() => format!("{single:?}"),
        Scalar::F64 if !double.is_nan() => format!("{double:?}"),
        Scalar::F32 | Scalar::F64 => format!("{bits:#x}"),
        _ if scalar.is_signed() => (bits as i64).to_string(),
        _ => bits.to_string(),
    }
}

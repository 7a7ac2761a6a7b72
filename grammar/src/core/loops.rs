//! Reading functions of the loop IR.

use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use kiln_loops::{
    AtomicOp, BinaryOp, Block, Callee, CompareOp, Function, Inst, Linkage, Op, Scalar, Type, UnaryOp, ValueId,
};
use rustc_hash::FxHashMap;

use crate::syntax::{self, Pair, Result, Rule, Tree, unescape};

const NESTING_LIMIT: usize = 64;
/// How many more registers a function may number than its text has bytes.
const SPARE_REGISTERS: usize = 1 << 16;

/// The operations that are nothing but a mnemonic, by that.
static PLAIN: LazyLock<FxHashMap<String, Op>> = LazyLock::new(|| {
    use {AtomicOp as A, BinaryOp as B, CompareOp as C, UnaryOp as U};
    let unary = [U::Neg, U::Not, U::Abs, U::Sqrt, U::Floor, U::Ceil, U::Trunc, U::Round];
    let binary =
        [B::Add, B::Sub, B::Mul, B::Div, B::Rem, B::Min, B::Max, B::And, B::Or, B::Xor, B::Shl, B::Shr, B::Scale];
    let groups: [&[Op]; 9] = [
        &unary.map(Op::Unary),
        &binary.map(Op::Binary),
        &binary.map(Op::Reduce),
        &[C::Eq, C::Ne, C::Lt, C::Le].map(Op::Compare),
        &[A::Load, A::Store, A::Add, A::CompareExchange].map(Op::Atomic),
        &[1, 2].map(Op::Prefetch),
        &[Op::LaneIndex, Op::LanesBelow, Op::MulAdd, Op::Dot, Op::Select, Op::Cast, Op::Bitcast, Op::Splat],
        &[Op::Offset, Op::Load, Op::Store, Op::Gather, Op::Scatter],
        &[Op::Pause, Op::CpuSupported, Op::Call(Callee::Indirect), Op::Return],
    ];
    groups.concat().into_iter().map(|op| (op.to_string(), op)).collect()
});

pub(super) fn read(text: &str) -> Result<Function> {
    let mut parts = syntax::parse(Rule::whole_loops, text)?;
    let word = parts.required();
    let linkage = match word.as_str() {
        "kernel" => Linkage::Kernel,
        "internal" => Linkage::Internal,
        "exported" => Linkage::Exported,
        _ => return Err(word.fault("expected kernel, internal or exported")),
    };
    let name = global(&parts.required())?;
    let mut reader = Reader { types: Vec::new(), register_limit: text.len() + SPARE_REGISTERS };
    let body = reader.block(&parts.required(), 0)?;
    Ok(Function { name, linkage, cpu: 0, types: reader.types, body })
}

struct Reader {
    types: Vec<Type>,
    register_limit: usize,
}

impl Reader {
    fn block(&mut self, pair: &Pair, depth: usize) -> Result<Block> {
        let depth = pair.deeper(depth, NESTING_LIMIT)?;
        let mut parts = pair.parts();
        let params = self.bind(parts.inside(Rule::bindings))?;
        let instructions = std::iter::from_fn(|| parts.optional(Rule::instruction));
        let insts = instructions.map(|instruction| self.instruction(&instruction, depth)).try_collect()?;
        let yields = parts.inside(Rule::yields).flat_map(|registers| registers.parts());
        Ok(Block { params, insts, yields: yields.map(|register| self.register(&register)).try_collect()? })
    }

    fn instruction(&mut self, pair: &Pair, depth: usize) -> Result<Inst> {
        let mut parts = pair.parts();
        let results = self.bind(parts.inside(Rule::bindings))?;
        let head = parts.required();
        let immediate = parts.optional_of(&[Rule::global, Rule::lanes, Rule::digits]);
        let args = parts.inside(Rule::registers).map(|register| self.register(&register)).try_collect()?;
        let blocks: Vec<Block> = parts.map(|block| self.block(&block, depth)).try_collect()?;
        let mut blocks = blocks.into_iter();
        let mut block = || blocks.next().unwrap_or_default();
        let op = match (head.as_str(), immediate.as_ref().map(|pair| (pair.as_rule(), pair)), &results[..]) {
            (_, _, [result]) if head.as_rule() == Rule::constant => {
                let (bits, scalar) = (head.parts().required(), self.types[result.0 as usize].scalar);
                Op::Const(constant(bits.as_str(), scalar).ok_or_else(|| bits.fault(format!("expected a {scalar}")))?)
            }
            ("shuffle", Some((Rule::lanes, lanes)), _) => {
                Op::Shuffle(lanes.parts().map(|lane| lane.number("a lane")).try_collect()?)
            }
            ("alloca", Some((Rule::digits, bytes)), _) => Op::Alloca(bytes.number("a number of bytes")?),
            ("address", Some((Rule::global, name)), _) => Op::Address(global(name)?),
            ("call", Some((Rule::global, name)), _) => Op::Call(Callee::Named(global(name)?)),
            ("for", None, _) => Op::For(block().into()),
            ("loop", None, _) => Op::Loop(block().into()),
            ("if", None, _) => Op::If([block(), block()].into()),
            (plain, None, _) if PLAIN.contains_key(plain) => PLAIN[plain].clone(),
            _ => return Err(pair.fault("expected an instruction of the loop IR")),
        };
        if blocks.next().is_some() {
            return Err(pair.fault(format!("`{op}` has too many blocks")));
        }
        Ok(Inst { op, args, results: results.into() })
    }

    /// Records the type after each register.
    fn bind<'t>(&mut self, bindings: impl Iterator<Item = Pair<'t>>) -> Result<Vec<ValueId>> {
        let bind = |(register, word): (Pair, Pair)| {
            let id = self.register(&register)?;
            let ty = ty(word.as_str()).ok_or_else(|| word.fault("expected a type such as i64, ptr or f32x8"))?;
            self.types.resize(self.types.len().max(id.0 as usize + 1), ty);
            self.types[id.0 as usize] = ty;
            Ok(id)
        };
        bindings.tuples().map(bind).collect()
    }

    fn register(&self, pair: &Pair) -> Result<ValueId> {
        let id = pair.as_str()["%".len()..].parse().ok().filter(|&id| (id as usize) < self.register_limit);
        id.map(ValueId).ok_or_else(|| pair.fault("the number of this register is too large"))
    }
}

fn global(pair: &Pair) -> Result<Arc<str>> {
    let name = pair.parts().required();
    Ok(if name.as_rule() == Rule::string { unescape(&name)?.into() } else { name.as_str().into() })
}

fn ty(text: &str) -> Option<Type> {
    use Scalar::*;
    let (name, lanes) = text.split_once('x').unwrap_or((text, "1"));
    let mut scalars = [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F32, F64, Ptr].into_iter();
    Some(scalars.find(|scalar| scalar.to_string() == name)?.x(lanes.parse::<u16>().ok()?.into()))
}

fn constant(text: &str, scalar: Scalar) -> Option<u64> {
    match (text.strip_prefix("0x"), scalar) {
        (Some(bits), _) => u64::from_str_radix(bits, 16).ok(),
        (_, Scalar::Bool) => text.parse::<bool>().ok().map(u64::from),
        (_, Scalar::F32) => text.parse().ok().map(f32::to_bits).map(u64::from),
        (_, Scalar::F64) => text.parse().ok().map(f64::to_bits),
        _ if scalar.is_signed() => text.parse().ok().map(i64::cast_unsigned),
        _ => text.parse().ok(),
    }
}

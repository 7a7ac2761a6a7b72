//! Instructions and their meaning. No instruction but a memory access or a call can fail or trap.

use std::sync::Arc;

use smallvec::SmallVec;

/// An SSA value: an index into its function's table of types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(pub u32);

/// A sequence of instructions, which may use the values of the blocks around it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Block {
    /// The values given to it.
    pub params: Vec<ValueId>,
    /// What it does.
    pub insts: Vec<Inst>,
    /// The values it gives back.
    pub yields: Vec<ValueId>,
}

/// One instruction.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Inst {
    /// What it does.
    pub op: Op,
    /// What it reads, in the order that [`Op`] states.
    pub args: SmallVec<[ValueId; 3]>,
    /// What it defines.
    pub results: SmallVec<[ValueId; 1]>,
}

/// An operation. Each variant lists its arguments; lane-wise ones take arguments with equal numbers of lanes.
///
/// Memory needs no alignment. A *mask* is an optional last argument of type `Bool`, with one lane or as many as the
/// access: where it is false, memory is not touched, and a read gives zero.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// `()`: these bits in every lane, sign-extended for a signed integer.
    Const(u64),
    /// `()`: each lane's number.
    LaneIndex,
    /// `(count: I64)`: true in the lanes numbered below `count`, which may be any value.
    LanesBelow,
    /// `(x)`
    Unary(UnaryOp),
    /// `(a, b)`
    Binary(BinaryOp),
    /// `(a, b)`
    Compare(CompareOp),
    /// `(a, b, c)`: `a * b + c` on floats, rounded once where the target can.
    MulAdd,
    /// `(sum: I32, a, b)`: adds to each lane of `sum` the products of the corresponding four 8-bit or two 16-bit
    /// lanes of `a` and `b`, wrapping. With an `F32` sum, the factors are `U16` that hold `bfloat16`; how that rounds, and
    /// whether it keeps denormals, is up to the target.
    Dot,
    /// `(condition, a, b)`, where the condition has one lane or as many as the result.
    Select,
    /// `(x)`: converts by value. Integers wrap; floats truncate to integers and saturate, with NaN giving 0;
    /// anything but zero is true. A pointer converts as a `U64`.
    Cast,
    /// `(x)`: the same bytes as another type of the same size, neither being `Bool`.
    Bitcast,
    /// `(x)`: a scalar in every lane.
    Splat,
    /// `(a, b)`: the listed lanes of `a` followed by `b`, both of one type.
    Shuffle(Arc<[usize]>),
    /// `(x)`: combines the lanes by `Add`, `Mul`, `Min`, `Max`, `And` or `Or`, halving the vector at each step:
    /// the first half is combined with the last, and a middle lane is kept for the next step.
    Reduce(BinaryOp),
    /// `(pointer, bytes: I64)`. The result may leave the allocation, as long as it is not accessed there.
    Offset,
    /// `()`: the address of a function or of data in the module.
    Address(Arc<str>),
    /// `()`: this many bytes, aligned to 64, that last until the function returns; the same ones in every iteration.
    Alloca(usize),
    /// `(pointer, mask?)`
    Load,
    /// `(pointer, value, mask?)`
    Store,
    /// `(pointer, indices: I64, mask?)`: each lane reads the element at its index.
    Gather,
    /// `(pointer, indices: I64, value, mask?)`: each lane in turn writes the element at its index.
    Scatter,
    /// `(pointer)`: a hint to bring any address, valid or not, into this level of cache (1 or 2).
    Prefetch(u8),
    /// A sequentially consistent access to an aligned `I64`.
    Atomic(AtomicOp),
    /// `()`: a hint that this is a spin loop.
    Pause,
    /// `()`: whether the running CPU has every instruction of the function's [`cpu`](crate::Function::cpu).
    CpuSupported,
    /// `(arguments..)`, after the function's address if the callee is indirect. There is at most one result.
    Call(Callee),
    /// `(start, end, step, initial..)`: runs the block on `(index, carried..)` while the `I64` index is below `end`.
    /// The block yields the next carried values, and the last ones are the results. `step` is positive,
    /// and adding it to the index does not overflow.
    For(Box<Block>),
    /// `(initial..)`: runs the block on the carried values. It yields `(again, carried..)`.
    Loop(Box<Block>),
    /// `(condition)`: runs the first block if it holds and the second otherwise; the results are what that yields.
    If(Box<[Block; 2]>),
    /// `(result?)`: leaves the function. It ends its block, whose yields are then ignored.
    Return,
}

/// The function that a call runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Callee {
    /// A function of the module, or else of the C library.
    Named(Arc<str>),
    /// The function whose address is the first argument.
    Indirect,
}

/// A lane-wise function of one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum UnaryOp {
    Neg,
    /// Bitwise, or logical on `Bool`.
    Not,
    Abs,
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    /// To the nearest integer, ties to even.
    Round,
}

/// A lane-wise function of two values of one type. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// Truncates on integers, where a divisor of 0 gives 0.
    Div,
    /// On integers only: it has the sign of the dividend, and a divisor of 0 gives 0.
    Rem,
    /// `if b < a { b } else { a }`, so only a NaN in `a` is kept.
    Min,
    /// `if b > a { b } else { a }`, so only a NaN in `a` is kept.
    Max,
    And,
    Or,
    Xor,
    /// The count is taken modulo the width.
    Shl,
    /// Arithmetic on signed types. The count is taken modulo the width.
    Shr,
    /// On floats only: `a * 2^b`, where `b` is a whole number up to 250 in magnitude (2000 for `F64`), or `a` is NaN.
    /// A denormal result may be rounded twice.
    Scale,
}

/// A comparison. With a NaN only `Ne` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum CompareOp {
    Eq,
    Ne,
    Lt,
    Le,
}

/// An atomic access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AtomicOp {
    /// `(pointer)`
    Load,
    /// `(pointer, value)`
    Store,
    /// `(pointer, value)`: gives the old value.
    Add,
    /// `(pointer, expected, value)`: gives whether it stored.
    CompareExchange,
}

impl Block {
    /// Whether it ends by leaving the function.
    pub fn returns(&self) -> bool {
        self.insts.last().is_some_and(|inst| inst.op == Op::Return)
    }
}

impl Op {
    /// The blocks inside it.
    pub fn blocks(&self) -> &[Block] {
        match self {
            Op::For(body) | Op::Loop(body) => std::slice::from_ref(body),
            Op::If(branches) => &branches[..],
            _ => &[],
        }
    }

    pub(crate) fn blocks_mut(&mut self) -> &mut [Block] {
        match self {
            Op::For(body) | Op::Loop(body) => std::slice::from_mut(body),
            Op::If(branches) => &mut branches[..],
            _ => &mut [],
        }
    }
}

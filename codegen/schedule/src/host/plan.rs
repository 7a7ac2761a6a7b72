//! What a run does, step by step, and where each tensor lies.

use std::sync::Arc;

use kiln_graph::{Fact, Origin};
use kiln_tensor::{Dim, Symbol, TensorType};

use super::arena::Slot;
use super::state::State;
use crate::kernels::{Argument, Launch};

/// A whole run.
#[derive(Default)]
pub struct Plan {
    pub inputs: Vec<Input>,
    /// The facts that the shapes of the inputs decide.
    pub facts: Vec<Fact>,
    /// What follows the checks of the arguments and the opening of the first segment.
    pub steps: Vec<Step>,
    pub outputs: Vec<Output>,
    pub state: State,
    /// One for each pair of the state.
    pub held: Vec<Held>,
    /// The home of each [`Buffer`].
    pub homes: Vec<Home>,
    pub segments: Vec<Segment>,
    /// Every launch, in the order of the steps.
    pub launches: Vec<KernelLaunch>,
    /// The number of [`Cell`]s.
    pub cells: usize,
}

/// The elements of a tensor, and of its reshapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Buffer(pub usize);

/// An allocation of the context, which grows on demand and lasts from run to run.
#[derive(Clone, Copy, Debug)]
pub struct Cell(pub usize);

/// A place that a tensor has to reach, such as an output. Its producer writes there if it can, to save the copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Destination(pub usize);

/// Where a buffer lies.
#[derive(Clone, Debug, PartialEq)]
pub enum Home {
    /// Wherever the caller, a branch or an earlier iteration put it.
    Given,
    /// In the module's data of this name.
    Data(Arc<str>),
    /// In memory planned by liveness.
    Arena { segment: usize, slot: usize },
    /// Where it is needed in the end.
    Destination(Destination),
}

/// A buffer seen as a tensor.
#[derive(Clone)]
pub struct Placed {
    pub buffer: Buffer,
    pub ty: TensorType,
}

/// The part of the arena whose size becomes known at one point of the run.
pub struct Segment {
    pub cell: Cell,
    pub slots: Vec<Slot>,
    /// The sizes of scratch memory that become known at the same point.
    pub scratch: Vec<Dim>,
    /// The same for launches on a device.
    pub device_scratch: Vec<Dim>,
}

pub struct Input {
    pub name: Arc<str>,
    pub tensor: Placed,
    /// The data that stands in for it, and its shape.
    pub default: Option<(Arc<str>, Vec<usize>)>,
}

pub struct Output {
    pub name: Arc<str>,
    pub tensor: Placed,
    pub destination: Destination,
    /// Holds it when the caller gives no buffer that can be written at once. The two change places when the first
    /// comes back as an input.
    pub cells: [Cell; 2],
    /// For each axis, whether the shapes of the inputs decide its size.
    pub foreseen: Vec<bool>,
}

impl Output {
    /// Whether the shapes of the inputs decide its shape.
    pub fn is_foreseen(&self) -> bool {
        self.foreseen.iter().all(|&foreseen| foreseen)
    }
}

/// An input that is not the caller's, and the output that becomes it.
pub struct Held {
    pub input: Input,
    pub next: Placed,
    pub destination: Destination,
}

pub struct KernelLaunch {
    pub launch: Launch,
    /// Which kernel of the device it runs, unless it is native code.
    pub device_kernel: Option<usize>,
    /// `None` for those that the launch does not pass.
    pub operands: Vec<Option<Placed>>,
    pub results: Vec<Placed>,
    pub origins: Vec<Origin>,
}

impl KernelLaunch {
    /// The operand or result that an argument passes.
    pub fn tensor(&self, argument: &Argument) -> Option<&Placed> {
        match *argument {
            Argument::Operand(slot) => self.operands[slot].as_ref(),
            Argument::Result(slot) => Some(&self.results[slot]),
            _ => None,
        }
    }
}

pub enum Step {
    Check(Fact),
    /// Makes room for a segment.
    Open(usize),
    /// Makes room for the new entries of one of the state's caches.
    Extend(usize),
    /// Runs one of [`Plan::launches`].
    Launch(usize),
    /// Binds a symbol to the `int64` in a buffer.
    Size(Symbol, Buffer),
    If(Box<If>),
    Loop(Box<Loop>),
}

/// The results are not copied: they point at what the branch gave.
pub struct If {
    pub condition: Buffer,
    pub branches: [(Vec<Step>, Vec<Placed>); 2],
    pub results: Vec<Placed>,
    pub sizes: Vec<Symbol>,
}

pub struct Loop {
    pub trips: Dim,
    pub conditional: bool,
    pub iteration: Symbol,
    pub sizes: Vec<Symbol>,
    pub body: Vec<Step>,
    pub carried: Vec<Carried>,
    pub stacked: Vec<Stacked>,
    pub origins: Vec<Origin>,
}

/// Memory that is planned if its size is known before a loop, and otherwise grows during it.
#[derive(Clone)]
pub enum Room {
    Planned(Placed),
    Growing(Cell),
}

/// A value that each iteration hands to the next.
pub struct Carried {
    pub initial: Placed,
    pub current: Placed,
    pub next: Placed,
    pub result: Placed,
    /// Even iterations write to the first and odd ones to the second.
    pub rooms: [Room; 2],
    pub destination: Destination,
}

/// A result that each iteration adds an item to.
pub struct Stacked {
    pub item: Placed,
    pub result: Placed,
    pub room: Room,
    pub destination: Destination,
}

//! The function behind `run_tensors`, `output_shapes` and `reserve`: it checks the arguments around the steps.

use std::mem::offset_of;

use kiln_loops::{Builder, Function, Linkage, Scalar, Val};
use kiln_runtime::Status;
use kiln_runtime::abi::{NO_SIZE, RawTensor};
use kiln_tensor::{Dim, Symbol, TensorType};
use rustc_hash::FxHashMap;

use super::failure::{DTYPE, Messages, NUMBER, plain, status};
use super::launch::Table;
use super::layout::capacity;
use super::memory::{self, TOO_LARGE};
use super::offload::Offload;
use super::plan::{Input, Output, Plan};
use super::steps::{Emitter, Place};

const MAIN: &str = "host.main";

/// How far a call goes.
#[derive(Clone, Copy)]
pub enum Mode {
    OutputShapes,
    Reserve,
    Run,
}

/// Calls the main function with `[context, inputs, outputs]`, and gives its status. Short of a run, a `length` may stand
/// in for that of the state.
pub fn call_main<'b>(pointers: [Val<'b>; 3], mode: Mode, length: Option<Val<'b>>) -> Val<'b> {
    let b = pointers[0].builder();
    let length = length.map_or(b.index(NO_SIZE), |length| length.max(0).min(Dim::LIMIT));
    b.call(MAIN, &[&pointers[..], &[b.index(mode as i64), length]].concat(), Scalar::I32)
}

/// `(context, inputs, outputs, mode, length) -> status`
pub fn main_function(plan: &Plan, offload: Option<&Offload>, messages: &Messages, table: &mut Table) -> Function {
    Builder::function(MAIN, Linkage::Internal, |b| {
        let [context, inputs, outputs] = [Scalar::Ptr; 3].map(|ty| b.param(ty));
        let [mode, length] = [Scalar::I64; 2].map(|ty| b.param(ty));
        let is = |wanted: Mode| mode.eq(wanted as i64);
        let success = status(b, Status::Ok);
        b.when(context.eq(0), || b.ret(Some(status(b, Status::Argument))));
        let mut emitter = Emitter::new(context, plan, offload, messages, table);
        if !plan.inputs.is_empty() {
            emitter.require(inputs.ne(0), Status::Argument, "the array of inputs is null", &[]);
        }
        if !plan.outputs.is_empty() {
            emitter.require(outputs.ne(0) | is(Mode::Reserve), Status::Argument, "the array of outputs is null", &[]);
        }
        let outputs = || plan.outputs.iter().zip(Argument::array(outputs));

        let spans = emitter.read_inputs(inputs, is(Mode::Run));
        emitter.read_state(length);
        plan.facts.iter().for_each(|fact| emitter.check(fact));
        for output in plan.outputs.iter().filter(|output| output.is_foreseen()) {
            emitter.limit_size(&format!("output {:?}", output.name), &output.tensor.ty);
        }
        b.when(is(Mode::OutputShapes), || {
            emitter
                .nested(|emitter| outputs().for_each(|(output, argument)| emitter.describe(output, argument, false)));
            b.ret(Some(success));
        });

        offload.inspect(|offload| offload.begin(context));
        emitter.open(0);
        b.when(is(Mode::Reserve), || {
            emitter.nested(|emitter| {
                for output in plan.outputs.iter().filter(|output| output.is_foreseen()) {
                    memory::reserve(context, output.cells[0].of(context), emitter.bytes(&output.tensor.ty));
                }
                emitter.reserve_state();
            });
            b.ret(Some(success));
        });

        outputs().for_each(|(output, argument)| emitter.place_output(output, argument, spans));
        emitter.place_state();
        offload.inspect(|offload| offload.upload_inputs(&emitter));
        emitter.steps(&plan.steps);
        // Any output may be an input, so all are complete before the first is copied over one.
        let complete = match offload {
            Some(offload) => offload.download_outputs(&emitter),
            None => plan.outputs.iter().map(|output| emitter.deliver(&output.tensor, output.destination)).collect(),
        };
        emitter.commit_state();
        outputs().zip(complete).for_each(|((output, argument), pointer)| emitter.hand_over(output, argument, pointer));
        Some(success)
    })
}

/// A `kiln_tensor`.
#[derive(Clone, Copy)]
struct Argument<'b>(Val<'b>);

impl<'b> Argument<'b> {
    fn array(first: Val<'b>) -> impl Iterator<Item = Argument<'b>> {
        (0usize..).map(move |position| Argument(first.offset(position * size_of::<RawTensor>())))
    }

    fn data(self) -> Val<'b> {
        self.0.offset(offset_of!(RawTensor, data))
    }

    fn dtype(self) -> Val<'b> {
        self.0.offset(offset_of!(RawTensor, dtype))
    }

    fn rank(self) -> Val<'b> {
        self.0.offset(offset_of!(RawTensor, rank))
    }

    fn size(self, axis: usize) -> Val<'b> {
        self.0.offset(offset_of!(RawTensor, shape)).element(Scalar::I64, axis)
    }
}

/// The first and last address of each input, in an array on the stack.
#[derive(Clone, Copy)]
struct Spans<'b> {
    array: Val<'b>,
    count: usize,
}

impl<'b> Spans<'b> {
    fn set(self, input: usize, start: Val<'b>, bytes: Val<'b>) {
        self.array.element(Scalar::I64, 2 * input).store(start);
        self.array.element(Scalar::I64, 2 * input + 1).store(start + bytes);
    }

    /// Whether an input overlaps the `bytes` at the address that is stored at `pointer`.
    fn overlap(self, pointer: Val<'b>, bytes: Val<'b>) -> Val<'b> {
        let (b, start) = (pointer.builder(), pointer.load(Scalar::Ptr).cast(Scalar::I64));
        b.fold(0, 2 * self.count, 2, &[b.int(Scalar::Bool, 0)], |at, found| {
            let [first, end] = [at, at + 1].map(|at| self.array.element(Scalar::I64, at).load(Scalar::I64));
            vec![found[0] | (first.lt(start + bytes) & start.lt(end))]
        })[0]
    }
}

impl<'b> Emitter<'_, 'b> {
    fn read_inputs(&mut self, arguments: Val<'b>, needs_data: Val<'b>) -> Spans<'b> {
        let count = self.plan.inputs.len();
        let spans = Spans { array: self.b.alloca(2 * Scalar::I64.size() * count), count };
        let mut first_seen = FxHashMap::default();
        for (position, (input, argument)) in self.plan.inputs.iter().zip(Argument::array(arguments)).enumerate() {
            let subject = format!("input {:?}", input.name);
            let (data, sizes) = self.read_input(input, &subject, argument);
            self.bind_shape(input, &subject, &sizes, &mut first_seen);
            let bytes = self.limit_size(&subject, &input.tensor.ty);
            let has_data = data.ne(0) | bytes.eq(0) | !needs_data;
            self.require(has_data, Status::Argument, &format!("the data of {subject} is null"), &[]);
            spans.set(position, argument.data().load(Scalar::Ptr).cast(Scalar::I64), bytes);
            self.pointers.insert(input.tensor.buffer, data);
        }
        spans
    }

    /// The data and the sizes of an input, or of its default.
    fn read_input(&self, input: &Input, subject: &str, argument: Argument<'b>) -> (Val<'b>, Vec<Val<'b>>) {
        let (b, ty, data) = (self.b, &input.tensor.ty, argument.data().load(Scalar::Ptr));
        let given = || [vec![data], self.check_type(subject, ty, argument)].concat();
        let values = match &input.default {
            Some((name, shape)) if shape.len() == ty.shape.len() => {
                let sizes = shape.iter().map(|&size| b.index(size));
                let default = || [self.table.addresses.of(self.context, name)].into_iter().chain(sizes).collect();
                b.branch(data.ne(0), given, default)
            }
            _ => given(),
        };
        (values[0], values[1..].to_vec())
    }

    /// Checks the element type and the rank, and gives the sizes.
    fn check_type(&self, subject: &str, ty: &TensorType, argument: Argument<'b>) -> Vec<Val<'b>> {
        let (dtype, rank) = (argument.dtype().load(Scalar::I32), argument.rank().load(Scalar::I32));
        let expected = expectation(subject, ty);
        let text = format!("{expected}, but its element type is {DTYPE}");
        self.require(dtype.eq(ty.dtype.code()), Status::Type, &text, &[dtype]);
        self.require(rank.eq(ty.shape.len()), Status::Shape, &format!("{expected}, but its rank is {NUMBER}"), &[rank]);
        (0..ty.shape.len()).map(|axis| argument.size(axis).load(Scalar::I64)).collect()
    }

    /// Binds each symbol where it is first seen, and checks every other size.
    fn bind_shape(&mut self, input: &Input, subject: &str, sizes: &[Val<'b>], seen: &mut FxHashMap<Symbol, String>) {
        let ty = &input.tensor.ty;
        for (axis, (dim, &size)) in ty.shape.iter().zip(sizes).enumerate() {
            match dim.as_symbol() {
                Some(symbol) if !seen.contains_key(symbol) => {
                    let text = format!("{}, but axis {axis} has size {NUMBER}", expectation(subject, ty));
                    self.require(size.ge(0) & size.le(Dim::LIMIT), Status::Shape, &text, &[size]);
                    self.indices.bind_symbol(symbol.clone(), size);
                    seen.insert(symbol.clone(), format!(" as in {subject}"));
                }
                symbol => self.check_size(subject, ty, axis, size, symbol.map_or("", |symbol| &seen[symbol])),
            }
        }
    }

    fn check_size(&self, subject: &str, ty: &TensorType, axis: usize, size: Val<'b>, source: &str) {
        let expected = self.indices.value(&ty.shape[axis]);
        let text = format!("{}, but axis {axis} has size {NUMBER}, not {NUMBER}{source}", expectation(subject, ty));
        self.require(size.eq(expected), Status::Shape, &text, &[size, expected]);
    }

    /// The size in bytes, once it is known to be one that memory could have.
    fn limit_size(&self, subject: &str, ty: &TensorType) -> Val<'b> {
        let bytes = self.bytes(ty);
        self.require(bytes.lt(TOO_LARGE), Status::TooLarge, &format!("{subject} would have 2^47 bytes or more"), &[]);
        bytes
    }

    /// Decides where an output is computed: in the caller's buffer if there is one that no input lies in.
    fn place_output(&mut self, output: &Output, argument: Argument<'b>, inputs: Spans<'b>) {
        let (b, context, ty) = (self.b, self.context, &output.tensor.ty);
        let [cell, spare] = output.cells.map(|cell| cell.of(context));
        let vacate_cell =
            || b.when(inputs.overlap(cell, capacity(cell).load(Scalar::I64)), || memory::swap(cell, spare));
        let place = if output.is_foreseen() {
            let (data, bytes) = (argument.data().load(Scalar::Ptr), self.bytes(ty));
            self.nested(|this| {
                b.when(data.ne(0), || {
                    let subject = format!("output {:?}", output.name);
                    for (axis, size) in this.check_type(&subject, ty, argument).into_iter().enumerate() {
                        this.check_size(&subject, ty, axis, size, "");
                    }
                });
            });
            let aside = || {
                vacate_cell();
                vec![memory::reserve(context, cell, bytes)]
            };
            let is_unusable = data.eq(0) | inputs.overlap(argument.data(), bytes);
            Place::Fixed(b.branch(is_unusable, aside, || vec![data])[0], b.index(0))
        } else {
            vacate_cell();
            Place::Cell(cell)
        };
        self.places.insert(output.destination, place);
    }

    /// Gives the caller an output that is complete at `pointer`.
    fn hand_over(&mut self, output: &Output, argument: Argument<'b>, pointer: Val<'b>) {
        let (b, data) = (self.b, argument.data().load(Scalar::Ptr));
        let is_callers = data.ne(0) & b.int(Scalar::Bool, output.is_foreseen().into());
        let bytes = self.bytes(&output.tensor.ty);
        let lend = || {
            argument.data().store(pointer);
            self.nested(|this| this.describe(output, argument, true));
        };
        b.either(is_callers, || memory::copy(data, pointer, bytes), lend);
    }

    /// Fills in all of an output but its data.
    fn describe(&self, output: &Output, argument: Argument<'b>, has_run: bool) {
        let (b, ty) = (self.b, &output.tensor.ty);
        argument.dtype().store(b.int(Scalar::I32, ty.dtype.code().into()));
        argument.rank().store(b.int(Scalar::I32, ty.shape.len() as i64));
        for (axis, (dim, &foreseen)) in ty.shape.iter().zip(&output.foreseen).enumerate() {
            argument.size(axis).store(if foreseen || has_run { self.indices.value(dim) } else { b.index(NO_SIZE) });
        }
    }
}

fn expectation(subject: &str, ty: &TensorType) -> String {
    format!("{subject} must be {}", plain(ty))
}

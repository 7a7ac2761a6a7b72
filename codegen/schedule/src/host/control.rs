//! The code for branches and loops. A tensor crosses their edges as its pointer followed by its dims.

use std::cell::RefCell;

use itertools::{Itertools, izip};
use kiln_loops::{Scalar, Val};
use kiln_runtime::Status;
use kiln_tensor::{Dim, Symbol};

use super::failure::NUMBER;
use super::memory::TOO_LARGE;
use super::plan::{If, Loop, Placed, Room, Stacked, Step};
use super::steps::{Emitter, Place, name_origins};

impl<'b> Emitter<'_, 'b> {
    pub fn branch(&mut self, step: &If) {
        let (b, condition) = (self.b, self.read(self.pointer(step.condition), Scalar::Bool));
        let this = RefCell::new(&mut *self);
        let arm = |(steps, outputs): &(Vec<Step>, Vec<Placed>)| {
            this.borrow_mut().nested(|this| {
                this.steps(steps);
                outputs.iter().flat_map(|output| this.send(this.pointer(output.buffer), output)).collect()
            })
        };
        let mut sent = b.branch(condition, || arm(&step.branches[0]), || arm(&step.branches[1])).into_iter();
        for result in &step.results {
            self.receive(result, &step.sizes, &mut sent);
        }
    }

    /// The state of a loop is the number of iterations so far, the carried tensors, and for each stack its length if it
    /// is joined, or else its last item's dims.
    pub fn repeat(&mut self, step: &Loop) {
        let b = self.b;
        for stack in &step.stacked {
            if let Room::Planned(room) = &stack.room {
                self.prepare(room);
            }
        }
        let mut initial = vec![b.index(0)];
        initial.extend(
            step.carried.iter().flat_map(|value| self.send(self.pointer(value.initial.buffer), &value.initial)),
        );
        initial.extend(step.stacked.iter().flat_map(|stack| stack.item.ty.shape.iter().map(|_| b.index(0))));

        let trips = self.indices.value(&step.trips);
        let goes_on = |this: &Self, state: &[Val<'b>]| match step.conditional {
            true => state[0].lt(trips) & this.read(state[1], Scalar::Bool),
            false => state[0].lt(trips),
        };
        let starts = goes_on(self, &initial);
        let iterate = |state: &[Val<'b>]| {
            let next = self.nested(|this| this.iteration(step, state));
            (goes_on(self, &next), next)
        };
        let last = b.branch(starts, || b.repeat(&initial, iterate), || initial.clone());

        let (count, mut sent) = (last[0], last[1..].iter().copied());
        for value in &step.carried {
            self.receive(&value.result, &step.sizes, &mut sent);
        }
        for stack in &step.stacked {
            let item_dims = sent.by_ref().take(stack.item.ty.shape.len()).collect_vec();
            if let Room::Growing(cell) = stack.room {
                let memory = self.cell(cell).load(Scalar::Ptr);
                let dims = (!stack.is_joined()).then_some(count).into_iter().chain(item_dims);
                self.receive(&stack.result, &step.sizes, &mut [memory].into_iter().chain(dims));
            }
        }
    }

    /// Runs the body once, and gives the next state.
    fn iteration(&mut self, step: &Loop, state: &[Val<'b>]) -> Vec<Val<'b>> {
        let (number, mut sent) = (state[0], state[1..].iter().copied());
        self.indices.bind_symbol(step.iteration.clone(), number);
        for value in &step.carried {
            self.receive(&value.current, &step.sizes, &mut sent);
            let [even, odd] = value.rooms.each_ref().map(|room| match room {
                Room::Planned(room) => self.pointer(room.buffer),
                Room::Growing(cell) => self.cell(*cell),
            });
            let room = (number & 1).eq(0).select(even, odd);
            let is_planned = matches!(value.rooms[0], Room::Planned(_));
            let place = if is_planned { Place::Fixed(room, self.b.index(0)) } else { Place::Cell(room) };
            self.places.insert(value.destination, place);
        }
        for stack in &step.stacked {
            if let Room::Planned(room) = &stack.room {
                let item = Place::Fixed(self.pointer(room.buffer), number * self.bytes(&stack.item.ty));
                self.places.insert(stack.destination, item);
            }
        }

        self.steps(&step.body);

        let mut next = vec![number + 1];
        for value in &step.carried {
            next.extend(self.send(self.deliver(&value.next, value.destination), &value.next));
        }
        for stack in &step.stacked {
            let dims = self.dims(&stack.item);
            if stack.is_joined() {
                let length = sent.next().expect("the state has the length");
                self.push_item(stack, length * stack.item.ty.dtype.size());
                next.push(length + dims[0]);
                continue;
            }
            for (dim, &size, earlier) in izip!(stack.item.ty.shape.iter(), &dims, sent.by_ref().take(dims.len())) {
                if dim.as_i64().is_none() {
                    let origins = name_origins(&step.origins);
                    let text = format!("{origins} stacks items of different sizes, {NUMBER} and {NUMBER}");
                    self.require(number.eq(0) | size.eq(earlier), Status::Requirement, &text, &[earlier, size]);
                }
            }
            self.push_item(stack, number * self.bytes(&stack.item.ty));
            next.extend(dims);
        }
        next
    }

    /// Puts an item after the `filled` bytes of the earlier ones, which are in memory, so that their size does not wrap.
    fn push_item(&mut self, stack: &Stacked, filled: Val<'b>) {
        if let Room::Growing(cell) = stack.room {
            let bytes = self.bytes(&stack.item.ty);
            let memory = self.grow(self.cell(cell), (filled + bytes).min(TOO_LARGE), filled);
            self.places.insert(stack.destination, Place::Fixed(memory, filled));
        }
        self.deliver(&stack.item, stack.destination);
    }

    fn dims(&self, tensor: &Placed) -> Vec<Val<'b>> {
        tensor.ty.shape.iter().map(|dim| self.indices.value(dim)).collect()
    }

    fn send(&self, pointer: Val<'b>, tensor: &Placed) -> Vec<Val<'b>> {
        [vec![pointer], self.dims(tensor)].concat()
    }

    /// Takes what [`Emitter::send`] gave as `tensor`, binding those of its dims that are among `sizes`.
    fn receive(&mut self, tensor: &Placed, sizes: &[Symbol], sent: &mut impl Iterator<Item = Val<'b>>) {
        self.pointers.extend(sent.next().map(|pointer| (tensor.buffer, pointer)));
        for (symbol, size) in tensor.ty.shape.iter().map(Dim::as_symbol).zip(sent) {
            if let Some(symbol) = symbol.filter(|symbol| sizes.contains(symbol)) {
                self.indices.bind_symbol(symbol.clone(), size);
            }
        }
    }
}

impl Stacked {
    /// Whether its items are vectors that go end to end.
    fn is_joined(&self) -> bool {
        self.item.ty.shape.len() == 1 && self.result.ty.shape.len() == 1
    }
}

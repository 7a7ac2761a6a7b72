//! Loads and stores. Every pointer is to bytes, and is cast where it is used.

use itertools::{Itertools, izip};
use kiln_loops::{Scalar, Type};

use super::body::Body;
use super::term::{Term, name, pieces};
use super::value::{Space, Value};

impl Value {
    /// This pointer moved by some bytes.
    pub fn offset(&self, bytes: &Value) -> Value {
        if bytes.constant == Some(0) {
            return self.clone();
        }
        let terms = vec![Term::infix(format!("{} + {}", self.term().bare(), bytes.term()))];
        Value { terms, zeros: self.zeros.min(bytes.zeros), constant: None, ..*self }
    }

    /// This pointer moved to a lane of a vector.
    fn at_lane(&self, scalar: Scalar, lane: usize) -> Value {
        self.offset(&Value::constant(Scalar::I64.into(), (lane * scalar.size()) as u64))
    }

    /// This pointer as one to elements.
    fn typed(&self, ty: Type) -> Term {
        self.term().cast(format_args!("{} {} *", self.space, name(ty)))
    }
}

impl Body<'_, '_> {
    pub fn load(&mut self, pointer: &Value, ty: Type, mask: Option<&Value>) -> Value {
        let (pointer, mask) = self.operands(pointer, ty, mask);
        let stored = Value::build(stored(ty), |piece, first, ty| {
            let address = pointer.at_lane(ty.scalar, first);
            match mask_of(mask.as_ref(), piece, ty) {
                Mask::None => self.place(&address, ty),
                Mask::Whole(holds) => {
                    Term::infix(format!("{holds} ? {} : {}", self.place(&address, ty), Term::literal(ty, 0)))
                }
                Mask::Lanes(holds) => {
                    Term::call(self.unit.masked_load(ty, address.space), [&address.typed(ty.scalar.into()), holds])
                }
            }
        });
        self.loaded(&stored, ty)
    }

    pub fn store(&mut self, pointer: &Value, value: &Value, mask: Option<&Value>) {
        let (pointer, mask) = self.operands(pointer, value.ty, mask);
        let value = self.cast(value, stored(value.ty).scalar);
        for (piece, (term, (first, ty))) in izip!(&value.terms, pieces(value.ty)).enumerate() {
            let address = pointer.at_lane(ty.scalar, first);
            let statement = match mask_of(mask.as_ref(), piece, ty) {
                Mask::None => format!("{} = {};", self.place(&address, ty), term.bare()),
                Mask::Whole(holds) => format!("if ({}) {} = {};", holds.bare(), self.place(&address, ty), term.bare()),
                Mask::Lanes(holds) => {
                    let function = self.unit.masked_store(ty, address.space);
                    format!("{};", Term::call(function, [&address.typed(ty.scalar.into()), term, holds]))
                }
            };
            self.line(statement);
        }
    }

    pub fn gather(&mut self, pointer: &Value, indices: &Value, ty: Type, mask: Option<&Value>) -> Value {
        let scalar = stored(ty).scalar;
        let lane = |(element, holds): (Term, Option<Term>)| match holds {
            Some(holds) => Term::infix(format!("{holds} ? {element} : {}", Term::literal(scalar.into(), 0))),
            None => element,
        };
        let lanes = self.elements(pointer, indices, scalar, mask).into_iter().map(lane).collect_vec();
        self.loaded(&Value::of_lanes(scalar, &lanes), ty)
    }

    pub fn scatter(&mut self, pointer: &Value, indices: &Value, value: &Value, mask: Option<&Value>) {
        let value = self.cast(value, stored(value.ty).scalar);
        let value = self.named(&value);
        for (lane, (element, holds)) in self.elements(pointer, indices, value.ty.scalar, mask).into_iter().enumerate() {
            let guard = holds.map_or(String::new(), |holds| format!("if ({}) ", holds.bare()));
            self.line(format_args!("{guard}{element} = {};", value.lane(lane)));
        }
    }

    pub fn prefetch(&mut self, pointer: &Value, level: u8) {
        if pointer.space == Space::Global {
            let name = self.unit.prefetch();
            self.line(format_args!("{name}({}, {level});", pointer.term().bare()));
        }
    }

    /// The element at each lane's index, and whether the lane may touch it.
    fn elements(
        &mut self,
        pointer: &Value,
        indices: &Value,
        scalar: Scalar,
        mask: Option<&Value>,
    ) -> Vec<(Term, Option<Term>)> {
        let (array, indices) = (self.named(pointer).typed(scalar.into()), self.named(indices));
        let mask = mask.map(|mask| self.named(mask));
        let element = |lane: usize| Term::simple(format!("({array})[{}]", indices.lane(lane)));
        (0..indices.ty.lanes).map(|lane| (element(lane), mask.as_ref().map(|mask| mask.lane(lane)))).collect()
    }

    /// The pointer and the mask of an access, fit to be repeated for each piece of its type.
    fn operands(&mut self, pointer: &Value, ty: Type, mask: Option<&Value>) -> (Value, Option<Value>) {
        let mut ready = |value: &Value| if pieces(ty).count() > 1 { self.named(value) } else { value.clone() };
        (ready(pointer), mask.map(ready))
    }

    /// The memory at an address, to read or write. GPUs move a whole vector at once only if it is known to be aligned.
    fn place(&mut self, address: &Value, ty: Type) -> Term {
        if ty.lanes == 1 || address.zeros >= ty.size().ilog2() {
            return Term::simple(format!("*{}", address.typed(ty)));
        }
        let wrapper = self.unit.unaligned(ty);
        Term::simple(format!("({})->lanes", address.term().cast(format_args!("{} {wrapper} *", address.space))))
    }

    /// Reads now, before any store can intervene.
    fn loaded(&mut self, stored: &Value, ty: Type) -> Value {
        let stored = self.copy(stored);
        let value = self.cast(&stored, ty.scalar);
        self.named(&value)
    }
}

enum Mask<'t> {
    None,
    Whole(&'t Term),
    Lanes(&'t Term),
}

/// The mask of a piece of an access, which has the type `ty`.
fn mask_of(mask: Option<&Value>, piece: usize, ty: Type) -> Mask<'_> {
    match mask {
        None => Mask::None,
        Some(mask) if mask.ty.lanes == 1 => Mask::Whole(mask.term()),
        Some(mask) if ty.lanes == 1 => Mask::Whole(&mask.terms[piece]),
        Some(mask) => Mask::Lanes(&mask.terms[piece]),
    }
}

/// The type in which values lie in memory.
fn stored(ty: Type) -> Type {
    if ty.scalar == Scalar::Bool { Scalar::U8.x(ty.lanes) } else { ty }
}

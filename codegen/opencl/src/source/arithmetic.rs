//! Operations that work lane by lane.

use kiln_loops::{BinaryOp, CompareOp, Scalar, Type, UnaryOp};

use super::body::Body;
use super::term::{Term, name};
use super::value::Value;

impl Body<'_, '_> {
    pub fn unary(&mut self, op: UnaryOp, x: &Value) -> Value {
        let scalar = x.ty.scalar;
        Value::zip(scalar, [x], |ty, [x]| match op {
            UnaryOp::Neg if scalar.is_float() => Term::infix(format!("-{x}")),
            UnaryOp::Neg => Term::wrapping(ty, &Term::literal(ty, 0), "-", x),
            UnaryOp::Not if ty == Scalar::Bool.into() => Term::infix(format!("!{x}")),
            UnaryOp::Not => demoted(ty, Term::infix(format!("~{x}"))),
            UnaryOp::Abs if scalar.is_float() => Term::call("fabs", [x]),
            UnaryOp::Abs => Term::call("abs", [x]).reinterpret(ty),
            UnaryOp::Sqrt => Term::call("sqrt", [x]),
            UnaryOp::Floor => Term::call("floor", [x]),
            UnaryOp::Ceil => Term::call("ceil", [x]),
            UnaryOp::Trunc => Term::call("trunc", [x]),
            UnaryOp::Round => Term::call("rint", [x]),
        })
    }

    pub fn binary(&mut self, op: BinaryOp, a: &Value, b: &Value) -> Value {
        let scalar = a.ty.scalar;
        let operator = match op {
            BinaryOp::Min if scalar == Scalar::Bool => "&",
            BinaryOp::Max if scalar == Scalar::Bool => "|",
            BinaryOp::Min | BinaryOp::Max => return self.extreme(op, a, b),
            BinaryOp::Scale => return Value::zip(scalar, [a, b], |ty, terms| Term::call(self.unit.scale(ty), terms)),
            BinaryOp::Add => "+",
            BinaryOp::Sub => "-",
            BinaryOp::Mul => "*",
            BinaryOp::Div => "/",
            BinaryOp::Rem => "%",
            BinaryOp::And => "&",
            BinaryOp::Or => "|",
            BinaryOp::Xor => "^",
            BinaryOp::Shl => "<<",
            BinaryOp::Shr => ">>",
        };
        let may_trap = b.constant.is_none_or(|bits| bits == 0 || bits == u64::MAX);
        let value = Value::zip(scalar, [a, b], |ty, [a, b]| {
            // OpenCL C takes a count modulo the width, but that of a narrow scalar is the width of `int`.
            let wraps_count = matches!(op, BinaryOp::Shl | BinaryOp::Shr) && is_promoted(ty);
            let b = &if wraps_count { Term::infix(format!("{b} & {}", 8 * ty.size() - 1)) } else { b.clone() };
            match op {
                _ if !scalar.is_integer() => Term::infix(format!("{a} {operator} {b}")),
                BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul | BinaryOp::Shl => Term::wrapping(ty, a, operator, b),
                BinaryOp::Div | BinaryOp::Rem if may_trap => Term::call(self.unit.division(op, ty), [a, b]),
                _ => demoted(ty, Term::infix(format!("{a} {operator} {b}"))),
            }
        });
        let zeros = match op {
            BinaryOp::Add | BinaryOp::Sub => a.zeros.min(b.zeros),
            BinaryOp::Mul => (a.zeros + b.zeros).min(u64::BITS),
            _ => 0,
        };
        Value { zeros: if scalar.is_integer() { zeros } else { 0 }, ..value }
    }

    pub fn compare(&mut self, op: CompareOp, a: &Value, b: &Value) -> Value {
        if matches!(a.ty.scalar, Scalar::Bool | Scalar::Ptr) {
            let [a, b] =
                [a, b].map(|x| self.cast(x, if x.ty.scalar == Scalar::Ptr { Scalar::U64 } else { Scalar::U32 }));
            return self.compare(op, &a, &b);
        }
        let operator = match op {
            CompareOp::Eq => "==",
            CompareOp::Ne => "!=",
            CompareOp::Lt => "<",
            CompareOp::Le => "<=",
        };
        Value::zip(Scalar::Bool, [a, b], |ty, [left, right]| {
            let holds = Term::infix(format!("{left} {operator} {right}"));
            if ty.lanes == 1 || a.ty.scalar.size() == 4 { holds } else { holds.convert(ty) }
        })
    }

    pub fn select(&mut self, condition: &Value, a: &Value, b: &Value) -> Value {
        let is_shared = condition.ty.lanes == 1;
        let condition = if is_shared && a.terms.len() > 1 { self.named(condition) } else { condition.clone() };
        let value = Value::build(a.ty, |piece, _, ty| {
            let (holds, a, b) = (&condition.terms[if is_shared { 0 } else { piece }], &a.terms[piece], &b.terms[piece]);
            if is_shared || ty.lanes == 1 {
                demoted(ty, Term::infix(format!("{holds} ? {a} : {b}")))
            } else if ty.scalar.size() == 4 || ty.scalar == Scalar::Bool {
                Term::call("select", [b, a, holds])
            } else {
                Term::call("select", [b, a, &holds.convert(Scalar::integer(ty.scalar.size(), true).x(ty.lanes))])
            }
        });
        Value { zeros: a.zeros.min(b.zeros), space: a.space, ..value }
    }

    pub fn cast(&mut self, x: &Value, to: Scalar) -> Value {
        match (x.ty.scalar, to) {
            (from, to) if from == to => x.clone(),
            (Scalar::Ptr, _) => self.cast(&Value::scalar(Scalar::U64, x.term().cast("ulong")), to),
            (_, Scalar::Bool) => self.compare(CompareOp::Ne, x, &Value::constant(x.ty, 0)),
            (from, _) => Value::zip(to, [x], |ty, [x]| match from {
                Scalar::Bool if ty.lanes > 1 => Term::infix(format!("-{x}")).convert(ty),
                Scalar::F32 | Scalar::F64 if to.is_integer() => {
                    Term::call(format_args!("convert_{}_sat", name(ty)), [x])
                }
                _ => x.convert(ty),
            }),
        }
    }

    fn extreme(&mut self, op: BinaryOp, a: &Value, b: &Value) -> Value {
        if a.ty.scalar.is_integer() {
            let function = if op == BinaryOp::Min { "min" } else { "max" };
            let value = Value::zip(a.ty.scalar, [a, b], |_, terms| Term::call(function, terms));
            return Value { zeros: a.zeros.min(b.zeros), ..value };
        }
        let (a, b) = (self.named(a), self.named(b));
        let [low, high] = if op == BinaryOp::Min { [&b, &a] } else { [&a, &b] };
        let takes_second = self.compare(CompareOp::Lt, low, high);
        self.select(&takes_second, &b, &a)
    }
}

/// Whether C computes with this type as `int`.
fn is_promoted(ty: Type) -> bool {
    ty.lanes == 1 && ty.scalar.is_integer() && ty.size() < 4
}

/// The result of an operator, in the type of its operands.
fn demoted(ty: Type, term: Term) -> Term {
    if is_promoted(ty) { term.cast(name(ty)) } else { term }
}

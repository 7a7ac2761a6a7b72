//! Operations that move values between lanes.

use itertools::Itertools;
use kiln_loops::{BinaryOp, CompareOp, Scalar, Type};

use super::body::Body;
use super::term::Term;
use super::value::Value;

impl Value {
    pub fn lane_numbers(ty: Type) -> Value {
        let number = |lane: usize| match ty.scalar {
            Scalar::F32 => (lane as f32).to_bits().into(),
            Scalar::F64 => (lane as f64).to_bits(),
            _ => lane as u64,
        };
        Value::of_lanes(
            ty.scalar,
            &(0..ty.lanes).map(|lane| Term::literal(ty.scalar.into(), number(lane))).collect_vec(),
        )
    }
}

impl Body<'_, '_> {
    pub fn splat(&mut self, x: &Value, lanes: usize) -> Value {
        let x = if lanes.is_power_of_two() && lanes <= 16 { x.clone() } else { self.named(x) };
        Value::build(x.ty.scalar.x(lanes), |_, _, ty| match ty {
            Type { lanes: 1, .. } => x.term().clone(),
            Type { scalar: Scalar::Bool, .. } => Term::vector(ty, [&Term::infix(format!("-{}", x.term().cast("int")))]),
            _ => Term::vector(ty, [x.term()]),
        })
    }

    pub fn lanes_below(&mut self, count: &Value, lanes: usize) -> Value {
        let [least, most] = [0, lanes as u64].map(|bound| Term::literal(count.ty, bound));
        let count = Value::scalar(Scalar::I32, Term::call("clamp", [count.term(), &least, &most]).cast("int"));
        let count = self.splat(&count, lanes);
        self.compare(CompareOp::Lt, &Value::lane_numbers(count.ty), &count)
    }

    pub fn reduce(&mut self, op: BinaryOp, x: &Value) -> Value {
        let (x, lanes) = (self.named(x), x.ty.lanes);
        if lanes == 1 {
            return x;
        }
        let half = lanes / 2;
        let [first, last] = [0..half, lanes - half..lanes].map(|range| Value::pick(&[&x], &range.collect_vec()));
        let combined = self.binary(op, &first, &last);
        let middle = (lanes % 2 == 1).then_some(2 * half);
        let next = Value::pick(&[&self.named(&combined), &x], &(0..half).chain(middle).collect_vec());
        self.reduce(op, &next)
    }

    pub fn dot(&mut self, sum: &Value, a: &Value, b: &Value) -> Value {
        let ([a, b], group) = ([a, b].map(|x| self.named(x)), a.ty.lanes / sum.ty.lanes);
        (0..group).fold(sum.clone(), |sum, member| {
            let lanes = (member..a.ty.lanes).step_by(group).collect_vec();
            let [a, b] = [&a, &b].map(|x| self.cast(&Value::pick(&[x], &lanes), Scalar::I32));
            let product = self.binary(BinaryOp::Mul, &a, &b);
            self.binary(BinaryOp::Add, &sum, &product)
        })
    }

    pub fn bitcast(&mut self, x: &Value, to: Type) -> Value {
        if x.ty.lanes == to.lanes {
            return Value::zip(to.scalar, [x], |ty, [x]| x.reinterpret(ty));
        }
        // Each wide lane is a short vector of narrow ones.
        let (x, wide_lanes) = (self.named(x), x.ty.lanes.min(to.lanes));
        let [from, into] = [x.ty.lanes, to.lanes].map(|lanes| lanes / wide_lanes);
        let groups = (0..wide_lanes).map(|lane| {
            let group = Value::pick(&[&x], &(lane * from..(lane + 1) * from).collect_vec());
            self.named(&Value::build(to.scalar.x(into), |_, _, ty| group.term().reinterpret(ty)))
        });
        Value::pick(&groups.collect_vec().iter().collect_vec(), &(0..to.lanes).collect_vec())
    }
}

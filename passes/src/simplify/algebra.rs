//! Identities that hold for every input, infinities, NaNs and signed zeros included.

use kiln_graph::Expr;
use kiln_graph::formula::{Kind, MapOp};
use smallvec::SmallVec;

/// A simpler form of an expression whose parts are already simple.
pub fn simplify(expr: &Expr) -> Option<Expr> {
    let Kind::Map { op, args } = expr.kind() else { return None };
    let dtype = expr.dtype();
    let numbers: SmallVec<[Option<f64>; 3]> = args.iter().map(Expr::as_number).collect();
    // Only -0 leaves every float as it is when added, and only +0 when subtracted.
    let is_zero =
        |number: f64, negative: bool| number == 0.0 && (!dtype.is_float() || number.is_sign_negative() == negative);
    let (x, last) = (&args[0], &args[args.len() - 1]);
    Some(match (op, &numbers[..]) {
        (MapOp::Mul | MapOp::Div | MapOp::Pow, [_, Some(1.0)]) => x.clone(),
        (MapOp::Mul, [Some(1.0), _]) => last.clone(),
        (MapOp::Add, &[_, Some(number)]) if is_zero(number, true) => x.clone(),
        (MapOp::Add, &[Some(number), _]) if is_zero(number, true) => last.clone(),
        (MapOp::Sub, &[_, Some(number)]) if is_zero(number, false) => x.clone(),
        (MapOp::Div, &[_, Some(divisor)]) if dtype.is_float() && has_exact_reciprocal(divisor) => x * divisor.recip(),
        (MapOp::Pow, [_, Some(2.0)]) => x * x,
        (MapOp::Pow, [_, Some(3.0)]) => x * x * x,
        (MapOp::Pow, [_, Some(-1.0)]) => x.like(1) / x,
        (MapOp::Select, &[Some(holds), ..]) => args[if holds != 0.0 { 1 } else { 2 }].clone(),
        (MapOp::Select, _) if args[1] == args[2] => last.clone(),
        (MapOp::Neg | MapOp::Not, _) => x.as_map(*op)?[0].clone(),
        (MapOp::Cast, &[Some(number)]) if converts_exactly(number, expr) => Expr::float(dtype, number),
        _ => return None,
    })
}

fn has_exact_reciprocal(number: f64) -> bool {
    let exponent = number.abs().log2();
    exponent.abs() <= 64.0 && exponent.round().exp2() == number.abs()
}

/// Whether a cast of this number needs no rounding or wrapping.
fn converts_exactly(number: f64, cast: &Expr) -> bool {
    let dtype = cast.dtype();
    !dtype.is_narrow_float() && number.abs() < 2f64.powi(53) && Expr::float(dtype, number).as_number() == Some(number)
}

//! Reading formulas.

use itertools::Itertools;
use kiln_graph::formula::{MapOp, ReduceOp};
use kiln_graph::{Array, Expr, Formula};
use kiln_tensor::{DType, Dim, Shape, Var};
use rustc_hash::FxHashMap;

use super::dim::Variables;
use crate::official::element_type;
use crate::syntax::{self, Pair, Parts, Result, Rule, Tree};

/// How tall an expression may be, counting through the parts that it names.
const HEIGHT_LIMIT: usize = 256;

/// Reads and checks a formula over `arrays`.
pub(super) fn read(text: &str, arrays: &[Array]) -> Result<Formula> {
    let pair = syntax::parse(Rule::whole_formula, text)?.required();
    let mut reader =
        Reader { arrays, variables: Variables::of(&pair)?, rank: 0, named: FxHashMap::default(), height: 0 };
    let mut parts = pair.parts();
    let ranges = parts.required();
    let axes = reader.ranges(&ranges)?;
    if !axes.iter().zip(0..).all(|(axis, id)| axis.id == id) {
        return Err(ranges.fault("the axes must be i0, i1 and so on, in order"));
    }
    reader.rank = axes.len() as u64;
    while let Some(definition) = parts.optional(Rule::definition) {
        let mut parts = definition.parts();
        reader.height = 0;
        let (name, part) = (parts.required().as_str(), reader.expression(&parts.required(), 0)?);
        reader.named.insert(name, (part, reader.height));
    }
    let body = reader.expression(&parts.required(), 0)?;
    let formula = Formula::new(Shape::from_iter(axes.into_iter().map(|axis| axis.extent)), |_| body);
    formula.check().map_err(|error| pair.fault(error))?;
    Ok(formula)
}

struct Reader<'t> {
    arrays: &'t [Array],
    variables: Variables<'t>,
    /// The number of axes, once they have been read.
    rank: u64,
    /// The parts that have names, with their heights.
    named: FxHashMap<&'t str, (Expr, usize)>,
    /// The greatest depth that the current definition has reached.
    height: usize,
}

impl Reader<'_> {
    fn ranges(&mut self, pair: &Pair) -> Result<Vec<Var>> {
        let range = |range: Pair| match self.variables.variable(&range.parts().required(), 0)? {
            axis if axis.id < self.rank => Err(range.fault(format!("{axis} is already an axis"))),
            var => Ok(var),
        };
        pair.parts().map(range).collect()
    }

    fn dims(&mut self, parts: &mut Parts) -> Result<Vec<Dim>> {
        std::iter::from_fn(|| parts.optional(Rule::dim)).map(|dim| self.variables.dim(&dim, 0)).collect()
    }

    fn expression(&mut self, pair: &Pair, depth: usize) -> Result<Expr> {
        let depth = pair.deeper(depth, HEIGHT_LIMIT)?;
        self.height = self.height.max(depth);
        let form = pair.parts().required();
        let mut parts = form.parts();
        match form.as_rule() {
            Rule::literal => literal(&parts.required(), parts.next()),
            Rule::index => Ok(Expr::index(self.variables.dim(&parts.required(), 0)?)),
            Rule::load => {
                let slot: usize = parts.required().number("the number of an operand or stage")?;
                let array = self.arrays.get(slot);
                let array = array.ok_or_else(|| form.fault(format!("there is no operand or earlier stage ${slot}")))?;
                Ok(array.at(&self.dims(&mut parts)?))
            }
            Rule::guard => {
                let bounds = self.dims(&mut parts)?;
                let arguments = self.arguments(&parts.required(), 2, depth)?;
                Ok(Expr::guard(bounds, arguments[0].clone(), arguments[1].clone()))
            }
            Rule::call => self.call(&form, depth),
            _ => {
                let undefined = || form.fault(format!("nothing is named `{}`", form.as_str()));
                let (part, height) = self.named.get(form.as_str()).ok_or_else(undefined)?;
                self.height = self.height.max(form.deeper(depth + height - 2, HEIGHT_LIMIT)?);
                Ok(part.clone())
            }
        }
    }

    fn call(&mut self, pair: &Pair, depth: usize) -> Result<Expr> {
        let mut parts = pair.parts();
        let name = parts.required();
        let vars = parts.optional(Rule::ranges).map(|ranges| self.ranges(&ranges)).transpose()?;
        let target = parts.optional(Rule::word).map(|word| element_type(&word)).transpose()?;
        let mut arguments = |count| self.arguments(&parts.required(), count, depth);
        let reduction = ReduceOp::ALL.into_iter().find(|op| op.name() == name.as_str());
        match (MapOp::from_name(name.as_str()), reduction, vars.as_deref(), target) {
            (Some(op), _, None, Some(to)) if op.is_conversion() => Ok(arguments(1)?[0].convert(op, to)),
            (Some(op), _, None, None) if !op.is_conversion() => Ok(Expr::map(op, arguments(op.arity())?)),
            (_, Some(op), Some(vars), _) => Ok(arguments(1)?.remove(0).reduce_over(op, vars.into())),
            (_, _, Some([var]), _) if name.as_str() == "lookup" => {
                let arguments = arguments(2)?;
                Ok(arguments[1].clone().looked_up(var.clone(), arguments[0].clone()))
            }
            _ => Err(name.fault("expected an operation, as in add(a, b), cast<int32>(a) or sum[i1 < 4](a)")),
        }
    }

    fn arguments(&mut self, pair: &Pair, count: usize, depth: usize) -> Result<Vec<Expr>> {
        let arguments: Vec<Expr> = pair.parts().map(|argument| self.expression(&argument, depth)).try_collect()?;
        match arguments.len() {
            found if found == count => Ok(arguments),
            found => Err(pair.fault(format!("expected {count} arguments, found {found}"))),
        }
    }
}

/// A number is an `int64` or a `float` unless it says otherwise.
fn literal(number: &Pair, dtype: Option<Pair>) -> Result<Expr> {
    let dtype = dtype.map(|word| element_type(&word)).transpose()?;
    Ok(match (number.as_str().parse(), dtype) {
        (Ok(integer), _) => Expr::int(dtype.unwrap_or(DType::I64), integer),
        (_, None | Some(DType::F32)) => Expr::float(DType::F32, number.number::<f32>("a number")?.into()),
        (_, Some(dtype)) => Expr::float(dtype, number.number("a number")?),
    })
}

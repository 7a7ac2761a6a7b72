//! The typing and scoping rules of formulas.

use kiln_tensor::{Atom, DType, Var};

use super::{Expr, Formula, Kind, MapOp};

/// Why a formula means nothing.
#[derive(Debug, thiserror::Error, PartialEq)]
#[allow(missing_docs)]
pub enum FormulaError {
    #[error("{0} tensors cannot be compiled")]
    Incomputable(DType),
    #[error("{operation} is not defined on {dtype}")]
    Domain { operation: &'static str, dtype: DType },
    #[error("element types differ: expected {expected}, found {found}")]
    Mismatch { expected: DType, found: DType },
    #[error("{operation} takes {expected} arguments, not {found}")]
    Arity { operation: &'static str, expected: usize, found: usize },
    #[error("a tensor of rank {rank} is read with {indices} indices")]
    Rank { rank: usize, indices: usize },
    #[error("the variable {0} is not bound")]
    Unbound(Var),
}

impl Formula {
    /// Checks that it is well typed and has no free variable.
    pub fn check(&self) -> Result<(), FormulaError> {
        let (mut types, axes) = (Ok(()), self.axes());
        self.body().any(|part| {
            types = check_types(part);
            types.is_err()
        });
        let is_no_axis = &mut |atom: &Atom| matches!(atom, Atom::Var(var) if !axes.contains(var));
        if types.is_err() || !self.body().any(|part| part.kind().own_dims().any(|dim| dim.any(is_no_axis))) {
            return types;
        }
        let unbound = self.body().free_vars().into_iter().find(|var| !axes.contains(var));
        unbound.map_or(Ok(()), |var| Err(FormulaError::Unbound(var)))
    }
}

impl Expr {
    /// The variables that it mentions but does not bind, in order of id.
    pub fn free_vars(&self) -> Vec<Var> {
        self.fold(|part, children: Vec<Vec<Var>>| {
            let mut vars = children.concat();
            for dim in part.own_dims() {
                dim.for_each_atom(|atom| {
                    if let Atom::Var(var) = atom {
                        vars.push(var.clone());
                    }
                });
            }
            vars.retain(|var| !part.own_vars().contains(var));
            vars.sort();
            vars.dedup();
            vars
        })
    }
}

fn check_types(expr: &Expr) -> Result<(), FormulaError> {
    let expect = |expected: DType, found: &Expr| match found.dtype() {
        found if found == expected => Ok(()),
        found => Err(FormulaError::Mismatch { expected, found }),
    };
    let defined = |holds: bool, operation, dtype| holds.then_some(()).ok_or(FormulaError::Domain { operation, dtype });
    let dtype = expr.dtype();
    match expr.kind() {
        _ if !dtype.is_computable() => Err(FormulaError::Incomputable(dtype)),
        Kind::Load { array, index } if array.rank() != index.len() => {
            Err(FormulaError::Rank { rank: array.rank(), indices: index.len() })
        }
        Kind::Map { op, args } if op.arity() != args.len() => {
            Err(FormulaError::Arity { operation: op.name(), expected: op.arity(), found: args.len() })
        }
        Kind::Map { op: MapOp::Select, args } => expect(DType::Bool, &args[0]).and(expect(dtype, &args[1])),
        Kind::Map { op: op @ MapOp::Bitcast, args } => {
            defined(args[0].dtype().bits() == dtype.bits(), op.name(), dtype)
        }
        Kind::Map { op, args } => {
            args.iter().try_for_each(|arg| expect(args[0].dtype(), arg))?;
            defined(op.accepts(args[0].dtype()), op.name(), args[0].dtype())
        }
        Kind::Guard { outside, .. } => expect(dtype, outside),
        Kind::Reduce { op, .. } => defined(op.combiner(dtype).accepts(dtype), op.name(), dtype),
        Kind::Lookup { position, .. } => expect(DType::I64, position),
        Kind::Literal(_) | Kind::Index(_) | Kind::Load { .. } => Ok(()),
    }
}

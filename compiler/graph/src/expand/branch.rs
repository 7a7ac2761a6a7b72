//! Branches, and the search for one where only one can be kept.

use indexmap::{IndexMap, IndexSet};
use itertools::{Itertools, izip};
use kiln_tensor::{DType, Dim, Shape, Symbol, TensorType};

use super::container::Form;
use super::{Builder, OpError, Result, ensure};
use crate::{Array, Expr, Graph, If, Node, Op, Value, ValueInfo};

/// How often one graph is expanded in search of branches that let it check.
const MAX_ATTEMPTS: usize = 64;

/// Which branch to keep at each `If` so far whose branches differ in rank: `true` for the first.
#[derive(Default)]
pub(super) struct Choices {
    made: Vec<bool>,
    used: usize,
}

impl Choices {
    fn next(&mut self) -> bool {
        if self.used == self.made.len() {
            self.made.push(true);
        }
        self.used += 1;
        self.made[self.used - 1]
    }

    /// Changes the latest choice that has an alternative left, if there is one.
    fn revise(&mut self) -> bool {
        let Some(latest) = self.made[..self.used].iter().rposition(|&first| first) else { return false };
        self.made.truncate(latest);
        self.made.push(false);
        self.used = 0;
        true
    }
}

/// One branch, cut out.
struct Arm {
    graph: Graph,
    forms: Vec<Form>,
    types: Vec<TensorType>,
}

impl Builder<'_> {
    /// The values that `arm(true)` gives where `condition` holds, and that `arm(false)` gives elsewhere.
    ///
    /// Ranks are static. So if a branch fails its shape checks, or the two differ in rank, only one is kept, and a run
    /// that needs the other fails.
    pub fn branch(
        &mut self,
        condition: &Expr,
        arm: impl Fn(&mut Builder, bool) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        ensure!(condition.dtype() == DType::Bool, "the condition must be bool, not {}", condition.dtype());
        let operand = self.scalar(condition.clone())?;
        if let Some(holds) = self.truth(&operand.at(&[])) {
            return arm(self, holds);
        }
        let mut captures = IndexSet::new();
        let [then, otherwise] = [true, false].map(|which| self.arm(|b| arm(b, which), &mut captures));
        let (kept, problem) = match (then, otherwise) {
            (Err(error), _) | (_, Err(error)) if !error.is_misfit() => return Err(error),
            (Err(error), Err(_)) => return Err(error),
            (Ok(_), Err(error)) => (true, format!("the else branch cannot run, because of {error}")),
            (Err(error), Ok(_)) => (false, format!("the then branch cannot run, because of {error}")),
            (Ok(then), Ok(otherwise)) => {
                let is_alike = |(a, b): (&TensorType, &TensorType)| a.shape.len() == b.shape.len();
                if then.types.iter().zip(&otherwise.types).all(is_alike) {
                    return self.add_if(&operand, [then, otherwise], captures);
                }
                (self.choices.next(), "its branches differ in rank, so only one was compiled".into())
            }
        };
        let actual = self.size(condition)?;
        self.require_equal(actual, i64::from(kept), &problem)?;
        arm(self, kept)
    }

    /// Whether a condition holds, if that is the same in every run.
    pub fn truth(&mut self, condition: &Expr) -> Option<bool> {
        self.known(condition)?.as_i64().map(|holds| holds != 0)
    }

    /// Expands something. If that fails its shape checks, tries other choices of the branches to keep.
    pub(super) fn search<T, E>(
        &mut self,
        attempt: impl Fn(&mut Self) -> Result<T, E>,
        is_misfit: fn(&E) -> bool,
    ) -> Result<T, E> {
        let (outer, mark) = (std::mem::take(&mut self.choices), self.mark());
        let mut result = attempt(self);
        for _ in 1..MAX_ATTEMPTS {
            if !(result.as_ref().is_err_and(is_misfit) && self.choices.revise()) {
                break;
            }
            self.undo(&mark);
            result = attempt(self);
        }
        self.choices = outer;
        result
    }

    fn arm(
        &mut self,
        body: impl Fn(&mut Builder) -> Result<Vec<Value>>,
        captures: &mut IndexSet<Value>,
    ) -> Result<Arm> {
        let mark = self.mark();
        let outputs = self.search(|b| body(b).and_then(|values| b.flatten_all(&values)), OpError::is_misfit);
        let (mut forms, arrays) = outputs.inspect_err(|_| self.undo(&mark))?;
        let inner = self.symbols_since(&mark);
        forms.iter_mut().for_each(|form| form.forget_sizes(&inner));
        let types = arrays.iter().map(|array| array.ty().clone()).collect();
        Ok(Arm { graph: self.cut(&mark, &arrays, captures), forms, types })
    }

    fn add_if(&mut self, condition: &Array, arms: [Arm; 2], captures: IndexSet<Value>) -> Result<Vec<Value>> {
        let [then, otherwise] = arms;
        let counts = (then.forms.len(), otherwise.forms.len());
        ensure!(counts.0 == counts.1, "the branches have {} and {} outputs", counts.0, counts.1);
        let forms: Vec<Form> = then.forms.iter().zip(&otherwise.forms).map(|(a, b)| a.join(b)).try_collect()?;

        // A symbol that one branch binds is unknown to the other, so dims that are equal are known outside.
        let mut sizes: IndexMap<(&Dim, &Dim), Symbol> = IndexMap::new();
        let mut types = Vec::new();
        for (a, b) in then.types.iter().zip(&otherwise.types) {
            ensure!(a.dtype == b.dtype, "one branch gives {a} and the other {b}");
            let size = |(a, b)| match a == b {
                true => Dim::clone(a),
                false => sizes.entry((a, b)).or_insert_with(|| self.fresh_symbol(false)).clone().into(),
            };
            types.push(TensorType::new(a.dtype, izip!(a.shape.iter(), b.shape.iter()).map(size).collect::<Shape>()));
        }
        let op = If { sizes: sizes.into_values().collect(), branches: [then.graph, otherwise.graph] };
        let results = self.add_control(Op::If(op.into()), std::slice::from_ref(condition), captures, types);
        Ok(self.assemble_all(&forms, &results))
    }

    /// Adds a node that has subgraphs.
    pub(super) fn add_control(
        &mut self,
        op: Op,
        operands: &[Array],
        captures: IndexSet<Value>,
        types: Vec<TensorType>,
    ) -> Vec<Array> {
        let node =
            Node { captures: captures.into_iter().collect(), ..Node::new(op, operands.iter().map(Array::value)) };
        let infos = types.iter().map(|ty| ValueInfo::new(self.name.clone(), ty.clone())).collect_vec();
        self.add(node, infos).into_iter().zip(types).map(|(value, ty)| Array::new(value.index(), ty)).collect()
    }
}

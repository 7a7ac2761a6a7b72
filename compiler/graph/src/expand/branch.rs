//! Branches.

use indexmap::{IndexMap, IndexSet};
use itertools::{Itertools, izip};
use kiln_tensor::{DType, Dim, Shape, Symbol, TensorType};

use super::container::Form;
use super::ranks::{Choice, are_single};
use super::{Builder, OpError, Result, ensure};
use crate::{Array, Expr, Formula, Graph, If, Node, Op, Port, Value, ValueInfo};

/// One branch, cut out.
struct Arm {
    graph: Graph,
    forms: Vec<Form>,
    types: Vec<TensorType>,
}

impl Arm {
    /// Reshapes each output of one element whose rank is below the other branch's. Gives their positions and old ranks.
    fn raise_ranks(&mut self, other: &Arm) -> Vec<(usize, usize)> {
        let mut raised = Vec::new();
        for (position, (own, higher)) in self.types.iter_mut().zip(&other.types).enumerate() {
            if own.shape.len() < higher.shape.len() {
                let array = Array::new(self.graph.outputs[position].value.index(), own.clone());
                let view = Formula::new(&higher.shape, |_| array.at(&vec![Dim::ZERO; array.rank()]));
                let info = ValueInfo::new("", view.ty());
                *own = view.ty();
                self.graph.outputs[position] =
                    Port { value: self.graph.add(Node::compute(view), [info.clone()])[0], info };
                raised.push((position, array.rank()));
            }
        }
        raised
    }
}

impl Builder<'_> {
    /// The values that `arm(true)` gives where `condition` holds, and that `arm(false)` gives elsewhere.
    ///
    /// Ranks are static. So if a branch fails its shape checks, or the two differ in rank where it matters, only one is kept, and a run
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
                let pairs = then.types.iter().zip(&otherwise.types);
                let unlike = pairs.filter(|(a, b)| a.shape.len() != b.shape.len()).collect_vec();
                let first = if unlike.iter().all(|(a, b)| are_single(a, b)) { Choice::Both } else { Choice::Then };
                match if unlike.is_empty() { Choice::Both } else { self.choices.next(first) } {
                    Choice::Both => return self.add_if(&operand, [then, otherwise], captures),
                    choice => (choice == Choice::Then, "its branches differ in rank, so only one was compiled".into()),
                }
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
        let [mut then, mut otherwise] = arms;
        let counts = (then.forms.len(), otherwise.forms.len());
        ensure!(counts.0 == counts.1, "the branches have {} and {} outputs", counts.0, counts.1);
        let forms: Vec<Form> = then.forms.iter().zip(&otherwise.forms).map(|(a, b)| a.join(b)).try_collect()?;

        let lower_ranks = [then.raise_ranks(&otherwise), otherwise.raise_ranks(&then)].concat();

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
        self.lower_ranks.extend(lower_ranks.into_iter().map(|(position, rank)| (results[position].value(), rank)));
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

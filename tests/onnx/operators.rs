//! `docs/operators.md` lists what the registry holds.

use itertools::Itertools;
use kiln::graph::expand::LATEST_OPSET;
use kiln::graph::ops::Operator;

use crate::assert_up_to_date;

#[test]
fn the_list_of_operators_is_up_to_date() {
    let mut text = format!(
        "# Operators\n\n\
         kiln compiles these {} operators, and the functions that a model defines itself. The newest opset of the\n\
         default domain is {LATEST_OPSET}. `kiln info MODEL` names every operator of a model that is not here.\n\n\
         A family is a module of `compiler/graph/src/ops`. `make bless` generates this page from the registry.\n",
        Operator::SUPPORTED.len()
    );
    for (domain, operators) in &Operator::SUPPORTED.iter().sorted().chunk_by(|(domain, _)| *domain) {
        let heading = if domain.is_empty() { "ai.onnx" } else { domain };
        text += &format!("\n## {heading}\n\n| Family | Operators |\n|---|---|\n");
        let families = operators.map(|&(_, name)| (Operator::family(domain, name).unwrap(), name)).into_group_map();
        for (family, names) in families.into_iter().sorted() {
            text += &format!("| `{family}` | {} |\n", names.join(", "));
        }
    }
    assert_up_to_date("docs/operators.md", &text);
}

//! Reading models, graphs, functions and nodes.

use itertools::Itertools;
use kiln_formats::proto::{
    FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto, ValueInfoProto,
};

use super::literal::{entries, integer, name, string, string_entries, tensor};
use crate::core::Expressions;
use crate::error::Source;
use crate::syntax::{self, Pair, Parts, Result, Rule, Tree};

const NAMES: &[Rule] = &[Rule::word, Rule::string];

/// The message that a text stands for, and the expressions that its types hold.
pub(crate) fn read(source: &Source) -> Result<(ModelProto, Expressions)> {
    let mut reader = Reader { source, expressions: Expressions::new(source.text) };
    let model = reader.model(&syntax::parse(Rule::model, source.text)?.required())?;
    Ok((model, reader.expressions))
}

/// Like [`read`] for a text of functions alone. The message has an empty graph.
pub(crate) fn read_functions(source: &Source) -> Result<(ModelProto, Expressions)> {
    let mut reader = Reader { source, expressions: Expressions::new(source.text) };
    let functions = syntax::parse(Rule::library, source.text)?.required().parts();
    let functions = functions.map(|function| reader.function(&function)).try_collect()?;
    Ok((ModelProto { graph: Some(GraphProto::default()), functions, ..ModelProto::default() }, reader.expressions))
}

pub(super) struct Reader<'s> {
    source: &'s Source<'s>,
    pub expressions: Expressions,
}

impl Reader<'_> {
    fn line(&self, pair: &Pair) -> u64 {
        self.source.line(pair.as_span().start()) as u64
    }

    fn model(&mut self, pair: &Pair) -> Result<ModelProto> {
        let (mut parts, mut model) = (pair.parts(), ModelProto::default());
        for (key, value) in settings(&mut parts) {
            match key.as_str() {
                "ir_version" => model.ir_version = integer(&value)?,
                "opset_import" => model.opset_import = opsets(&value)?,
                "producer_name" => model.producer_name = string(&value)?,
                "producer_version" => model.producer_version = string(&value)?,
                "domain" => model.domain = string(&value)?,
                "model_version" => model.model_version = integer(&value)?,
                "doc_string" => model.doc_string = string(&value)?.into(),
                "metadata_props" => model.metadata_props = string_entries(&value)?,
                _ => {
                    return Err(key.fault(
                        "expected ir_version, opset_import, producer_name, producer_version, domain, model_version, \
                         doc_string or metadata_props",
                    ));
                }
            }
        }
        model.graph = Some(self.graph(&parts.required(), 0)?);
        model.functions = parts.map(|function| self.function(&function)).try_collect()?;
        Ok(model)
    }

    fn function(&mut self, pair: &Pair) -> Result<FunctionProto> {
        let (mut parts, mut function) = (pair.parts(), FunctionProto::default());
        for (key, value) in settings(&mut parts) {
            match key.as_str() {
                "domain" => function.domain = Some(string(&value)?),
                "overload" => function.overload = string(&value)?,
                "doc_string" => function.doc_string = string(&value)?.into(),
                "opset_import" => function.opset_import = opsets(&value)?,
                _ => return Err(key.fault("expected domain, overload, doc_string or opset_import")),
            }
        }
        function.name = name(&parts.required());
        for parameter in parts.inside(Rule::parameters) {
            match parameter.as_rule() {
                Rule::attribute => function.attribute_proto.push(self.attribute(&parameter, 0)?),
                _ => function.attribute.push(name(&parameter)),
            }
        }
        let body = self.signature_and_body(parts, 0)?;
        if !body.initializer.is_empty() {
            return Err(pair.fault("a function cannot have initializers; use Constant nodes"));
        }
        let names = |infos: &[ValueInfoProto]| infos.iter().map(|info| info.name.clone()).collect();
        let (input, output) = (names(&body.input), names(&body.output));
        let infos = [body.input, body.output, body.value_info].into_iter().flatten();
        let value_info = infos.filter(|info| info.r#type.is_some()).collect();
        Ok(FunctionProto { input, output, value_info, node: body.node, ..function })
    }

    pub fn graph(&mut self, pair: &Pair, depth: usize) -> Result<GraphProto> {
        let mut parts = pair.parts();
        let name = parts.optional_of(NAMES).as_ref().map(name).unwrap_or_default();
        Ok(GraphProto { name, ..self.signature_and_body(parts, depth)? })
    }

    fn signature_and_body(&mut self, mut parts: Parts, depth: usize) -> Result<GraphProto> {
        let mut graph = GraphProto::default();
        for input in parts.inside(Rule::inputs) {
            let (info, initializer) = self.declaration(&input, depth)?;
            graph.input.push(info);
            graph.initializer.extend(initializer);
        }
        graph.output = parts.inside(Rule::outputs).map(|output| self.value_info(&output, depth)).try_collect()?;
        for local in parts.inside(Rule::locals) {
            match self.declaration(&local, depth)? {
                (_, Some(initializer)) => graph.initializer.push(initializer),
                (info, None) => graph.value_info.push(info),
            }
        }
        for node in parts.inside(Rule::body) {
            graph.node.push(self.node(&node, &mut graph.value_info, depth)?);
        }
        Ok(graph)
    }

    fn declaration(&mut self, pair: &Pair, depth: usize) -> Result<(ValueInfoProto, Option<TensorProto>)> {
        let mut parts = pair.parts();
        let declared = parts.required();
        let info = self.value_info(&declared, depth)?;
        let data = parts.next().map(|data| tensor(info.r#type.as_ref(), &declared, &data)).transpose()?;
        let initializer = data.map(|tensor| TensorProto { name: info.name.clone(), line: info.line, ..tensor });
        Ok((info, initializer))
    }

    fn value_info(&mut self, pair: &Pair, depth: usize) -> Result<ValueInfoProto> {
        let mut parts = pair.parts();
        let ty = parts.optional(Rule::ty).map(|ty| self.ty(&ty, depth)).transpose()?;
        Ok(ValueInfoProto { name: name(&parts.required()), r#type: ty, line: self.line(pair), ..Default::default() })
    }

    /// The types of its results, where it states them, go into `value_info`.
    fn node(&mut self, pair: &Pair, value_info: &mut Vec<ValueInfoProto>, depth: usize) -> Result<NodeProto> {
        let mut parts = pair.parts();
        let mut node = NodeProto { line: self.line(pair), ..NodeProto::default() };
        node.name = parts.inside(Rule::label).map(|label| name(&label)).collect();
        node.output = slots(parts.required(), |result| match result.as_rule() {
            Rule::value_info => {
                let info = self.value_info(result, depth)?;
                let name = info.name.clone();
                value_info.extend(info.r#type.is_some().then_some(info));
                Ok(name)
            }
            _ => Ok(name(result)),
        })?;
        let mut path = parts.required().parts().map(|part| name(&part)).collect_vec();
        node.op_type = path.pop().unwrap_or_default();
        node.domain = path.join(".");
        for part in parts {
            match part.as_rule() {
                Rule::operands => node.input = slots(part, |operand| Ok(name(operand)))?,
                Rule::attributes => {
                    // Attributes are large, so spare room for them would be most of a graph.
                    node.attribute.reserve_exact(part.parts().count());
                    for attribute in part.parts() {
                        node.attribute.push(self.attribute(&attribute, depth)?);
                    }
                }
                _ => node.overload = name(&part),
            }
        }
        Ok(node)
    }
}

/// The names in a list, where a blank before a comma is an omitted value and one after the last is nothing.
fn slots(list: Pair, mut name: impl FnMut(&Pair) -> Result<String>) -> Result<Vec<String>> {
    let (mut names, mut current) = (Vec::new(), None);
    for part in list.into_inner() {
        match part.as_rule() {
            Rule::comma => names.push(current.take().unwrap_or_default()),
            Rule::open_paren | Rule::close_paren => {}
            _ => current = Some(name(&part)?),
        }
    }
    names.extend(current);
    Ok(names)
}

/// The keys and values of the header that comes next, if one does.
fn settings<'t>(parts: &mut Parts<'t>) -> impl Iterator<Item = (Pair<'t>, Pair<'t>)> + use<'t> {
    parts.inside(Rule::header).flat_map(|setting| setting.parts()).tuples()
}

/// The imports in a list such as `["" : 21]`.
pub(crate) fn opsets(pair: &Pair) -> Result<Vec<OperatorSetIdProto>> {
    Ok(entries(pair, integer)?.into_iter().map(|(domain, version)| OperatorSetIdProto { domain, version }).collect())
}

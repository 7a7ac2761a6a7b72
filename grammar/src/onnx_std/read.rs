//! Reading the body, line by line.

use std::iter::Peekable;
use std::vec;

use itertools::Itertools;
use kiln_formats::omitted;
use kiln_formats::proto::type_proto::{Tensor, Value};
use kiln_formats::proto::{
    AttributeProto, AttributeType, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto,
};
use rustc_hash::FxHashSet;

use super::attribute::{attribute, element, name, placeholder, size};
use super::{BEGIN, END, PLACEHOLDER_LIMIT, exceeds_placeholder_limit, extension};
use crate::error::{Fault, Source};
use crate::official::{NESTING_LIMIT, opsets};
use crate::syntax::{self, Pair, Parts, Result, Rule, Tree};

/// The greatest position in a list of subgraphs.
const SUBGRAPH_LIMIT: usize = 65_535;

/// What becomes of values that nothing defines.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Undeclared {
    /// They are weights whose lines the printer was told to leave out.
    AreOmitted,
    /// They show that the text is not in this dialect after all.
    AreFaults,
}

/// The message that a text stands for.
pub(crate) fn read(source: &Source, undeclared: Undeclared) -> Result<ModelProto> {
    let mut lines = lines(source.text);
    let body = lines.by_ref().take_while_ref(|line| line.text != BEGIN).collect_vec();
    let end = body.last().map_or(0, Line::end);
    let mut reader = Reader { lines: body.into_iter().peekable(), end, external: FxHashSet::default() };
    let mut model = reader.model()?;
    if let Some(begin) = lines.next() {
        let end =
            lines.find(|line| line.text == END).ok_or_else(|| begin.fault(format!("expected `{END}` after this")))?;
        if let Some(extra) = lines.next() {
            return Err(extra.fault("nothing may follow the extension block"));
        }
        let block = &source.text[begin.end()..end.start];
        extension::merge(&mut model, extension::parse(block).map_err(|fault| fault.shifted(begin.end()))?);
    }
    let mut oversized = None;
    model.for_each_tensor(|tensor| {
        if omitted::is_omitted(tensor) && exceeds_placeholder_limit(tensor) && !reader.external.contains(&tensor.line) {
            oversized.get_or_insert(tensor.line as usize);
        }
    });
    if oversized.is_some() {
        let message = format!("a placeholder stands for at most {} MiB", PLACEHOLDER_LIMIT >> 20);
        return Err(Fault { message, span: source.line_span(oversized) });
    }
    model.graph.iter_mut().try_for_each(|graph| settle_names(graph, undeclared, source))?;
    Ok(model)
}

/// A line that is not blank, without the space around it.
#[derive(Clone, Copy)]
struct Line<'t> {
    text: &'t str,
    start: usize,
    number: u64,
}

fn lines(text: &str) -> impl Iterator<Item = Line<'_>> + Clone {
    let lines = text.split_inclusive('\n').zip(1..).scan(0, |end, (line, number)| {
        let rest = line.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{FEFF}');
        *end += line.len();
        Some(Line { text: rest.trim_end(), start: *end - rest.len(), number })
    });
    lines.filter(|line| !line.text.is_empty())
}

impl<'t> Line<'t> {
    fn end(&self) -> usize {
        self.start + self.text.len()
    }

    fn fault(&self, message: impl ToString) -> Fault {
        Fault { message: message.to_string(), span: self.start..self.end() }
    }

    fn read<T>(&self, rule: Rule, read: impl FnOnce(Parts<'t>) -> Result<T>) -> Result<T> {
        syntax::parse_line(rule, self.text).and_then(read).map_err(|fault| fault.shifted(self.start))
    }
}

struct Reader<'t> {
    lines: Peekable<vec::IntoIter<Line<'t>>>,
    /// Where the last line ends.
    end: usize,
    /// The lines of initializers that are marked as external.
    external: FxHashSet<u64>,
}

impl<'t> Reader<'t> {
    fn next(&mut self, expected: &str) -> Result<Line<'t>> {
        let ended = || Fault { message: format!("expected {expected}, but the text ends"), span: self.end..self.end };
        self.lines.next().ok_or_else(ended)
    }

    fn alone(&mut self, mark: char) -> Result<()> {
        let expected = format!("`{mark}` on a line of its own");
        let line = self.next(&expected)?;
        if line.text.chars().eq([mark]) { Ok(()) } else { Err(line.fault(format!("expected {expected}"))) }
    }

    fn model(&mut self) -> Result<ModelProto> {
        let mut model = ModelProto::default();
        self.alone('<')?;
        for _ in ["ir_version", "opset_import"] {
            match self.next("the rest of the header")? {
                line if line.text.starts_with("opset_import") => {
                    model.opset_import = line.read(Rule::imports_line, |mut parts| opsets(&parts.required()))?;
                }
                line => {
                    model.ir_version =
                        line.read(Rule::version_line, |mut parts| parts.required().number("a version"))?
                }
            }
        }
        self.alone('>')?;
        model.graph = Some(self.graph(0)?);
        self.lines.next().map_or(Ok(model), |extra| Err(extra.fault("expected the end of the text")))
    }

    fn graph(&mut self, depth: usize) -> Result<GraphProto> {
        let signature = self.next("a graph")?;
        if depth > NESTING_LIMIT {
            return Err(signature.fault(format!("this is nested more than {NESTING_LIMIT} deep")));
        }
        let (mut graph, is_open) = signature.read(Rule::signature_line, |mut parts| {
            let name = parts.optional(Rule::bare_name).as_ref().map(name).transpose()?.unwrap_or_default();
            let mut infos = || parts.required().parts().map(|info| value_info(&info, signature.number)).try_collect();
            let graph = GraphProto { name, input: infos()?, output: infos()?, ..GraphProto::default() };
            Ok((graph, parts.next().is_some()))
        })?;
        if !is_open {
            self.alone('{')?;
        }
        loop {
            let line = self.next("a node or `}`")?;
            match line.text.strip_prefix("//").map(str::trim) {
                None if line.text == "}" => return Ok(graph),
                None if line.text.ends_with("graph") && syntax::parse(Rule::subgraph_line, line.text).is_ok() => {
                    let node = graph.node.last_mut().ok_or_else(|| line.fault("a subgraph needs a node before it"))?;
                    attach(node, &line, self.graph(depth + 1)?)?;
                }
                None => graph.node.push(line.read(Rule::node_line, |parts| node(parts, line.number))?),
                Some("initializers") => {}
                Some(comment) if comment.contains('=') => graph.initializer.push(self.initializer(&line)?),
                Some(_) => return Err(line.fault("a comment can only follow a node, or declare an initializer")),
            }
        }
    }

    fn initializer(&mut self, line: &Line) -> Result<TensorProto> {
        line.read(Rule::initializer_line, |mut parts| {
            let mut declaration = parts.required().parts();
            if parts.required().as_str().contains("external") {
                self.external.insert(line.number);
            }
            let tensor = placeholder(&declaration.required(), &declaration.required(), line.number)?;
            Ok(TensorProto { name: name(&declaration.required())?, ..tensor })
        })
    }
}

/// `float[]` is a scalar, and `undefined[]` is no type at all.
fn value_info(pair: &Pair, line: u64) -> Result<ValueInfoProto> {
    let mut parts = pair.parts();
    let (elem_type, sizes) = (element(&parts.required())?, parts.required());
    let shape = Some(sizes.parts().map(|pair| size(&pair)).try_collect()?);
    let is_typed = elem_type != 0 || sizes.parts().next().is_some();
    let ty = is_typed.then(|| Value::TensorType(Tensor { elem_type, shape }).into());
    Ok(ValueInfoProto { name: name(&parts.required())?, r#type: ty, line, ..ValueInfoProto::default() })
}

fn node(mut parts: Parts, line: u64) -> Result<NodeProto> {
    let output = parts.optional(Rule::bare_slots).map(slots).transpose()?.unwrap_or_default();
    let operator = name(&parts.required())?;
    let (domain, op_type) = operator.rsplit_once('.').unwrap_or(("", &operator));
    Ok(NodeProto {
        output,
        domain: domain.into(),
        op_type: op_type.into(),
        attribute: parts.inside(Rule::bare_settings).map(|pair| attribute(&pair, line)).try_collect()?,
        input: slots(parts.required())?,
        doc_string: parts.next().map_or("", |remark| remark.as_str()["//".len()..].trim()).into(),
        line,
        ..NodeProto::default()
    })
}

/// The names in a list, where every blank beside a comma is an omitted value.
fn slots(list: Pair) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for part in list.into_inner() {
        let current = names.pop().unwrap_or_default();
        match part.as_rule() {
            Rule::comma => names.extend([current, String::new()]),
            _ => names.push(name(&part)?),
        }
    }
    Ok(names)
}

/// Gives a node the subgraph that `line` introduces.
fn attach(node: &mut NodeProto, line: &Line, graph: GraphProto) -> Result<()> {
    line.read(Rule::subgraph_line, |mut parts| {
        let name = name(&parts.required())?;
        let Some(position) = parts.next() else {
            node.attribute.push(AttributeProto {
                name,
                g: Some(graph.into()),
                ..AttributeProto::of_kind(AttributeType::Graph)
            });
            return Ok(());
        };
        let earlier = node.attribute.pop_if(|list| list.name == name && list.r#type() == AttributeType::Graphs);
        let mut list = earlier.unwrap_or(AttributeProto { name, ..AttributeProto::of_kind(AttributeType::Graphs) });
        match position.as_str().parse() {
            Ok(position @ ..=SUBGRAPH_LIMIT) if position == list.graphs.len() => list.graphs.push(graph),
            Ok(..=SUBGRAPH_LIMIT) => return Err(position.fault(format!("expected subgraph {}", list.graphs.len()))),
            _ => return Err(position.fault(format!("the position of a subgraph is at most {SUBGRAPH_LIMIT}"))),
        }
        node.attribute.push(list);
        Ok(())
    })
}

/// Omits the results whose names the printer invented, and deals with the values that nothing defines.
fn settle_names(graph: &mut GraphProto, undeclared: Undeclared, source: &Source) -> Result<()> {
    let (mut defined, mut reads) = (FxHashSet::from_iter([String::new()]), Vec::new());
    let mut outputs = FxHashSet::default();
    graph.for_each_graph(|graph| {
        let sparse = graph.sparse_initializer.iter().flat_map(|sparse| &sparse.values);
        defined.extend(graph.initializer.iter().chain(sparse).map(|tensor| tensor.name.clone()));
        defined.extend(graph.input.iter().map(|input| input.name.clone()));
        outputs.extend(graph.output.iter().map(|output| output.name.clone()));
        for node in &graph.node {
            defined.extend(node.output.iter().cloned());
            reads.extend(node.input.iter().map(|name| (name.clone(), node.line)));
        }
    });
    let is_invented = |name: &str| name.strip_prefix("%v").is_some_and(|number| number.parse::<u64>().is_ok());
    outputs.extend(reads.iter().map(|(name, _)| name).filter(|name| is_invented(name)).cloned());
    graph.for_each_graph(|graph| {
        let results = graph.node.iter_mut().flat_map(|node| &mut node.output);
        results.filter(|name| is_invented(name) && !outputs.contains(*name)).for_each(String::clear);
    });
    for (name, line) in reads.into_iter().filter(|(name, _)| defined.insert(name.clone())) {
        if undeclared == Undeclared::AreFaults {
            let message = format!("nothing defines the value {name:?}");
            return Err(Fault { message, span: source.line_span(Some(line as usize)) });
        }
        let attribute = vec![AttributeProto { name: "value".into(), ..omitted::attribute(AttributeType::Tensor, 1) }];
        graph.node.push(NodeProto {
            op_type: "Constant".into(),
            output: vec![name],
            attribute,
            line,
            ..Default::default()
        });
    }
    Ok(())
}

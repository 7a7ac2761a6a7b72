//! Reads graph JSON, and checks that its parts agree.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use itertools::{Itertools, izip};
use kiln_tensor::{Dim, repr};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::attributes::Attributes;
use crate::dltype::DlType;
use crate::graph::{Entry, Graph, Kind, Node};
use crate::{Place, Result, TvmError};

/// The most bytes in the name of a node. Each of its results and readers repeats it.
const NAME_LIMIT: usize = 1024;

type Object = BTreeMap<String, Value>;
/// A node, one of its results, and perhaps a version that nothing needs.
type Reference = Vec<usize>;

/// Every field is optional here, so that a missing one is an error of its own.
#[derive(Deserialize)]
#[serde(expecting = "a graph")]
struct GraphJson {
    nodes: Option<Vec<NodeJson>>,
    arg_nodes: Option<Vec<usize>>,
    heads: Option<Vec<Reference>>,
    node_row_ptr: Option<Vec<usize>>,
    attrs: Option<Object>,
}

#[derive(Deserialize)]
#[serde(expecting = "a node")]
struct NodeJson {
    op: Option<String>,
    name: Option<String>,
    inputs: Option<Vec<Reference>>,
    attrs: Option<Object>,
    attr: Option<Object>,
    param: Option<Object>,
}

pub fn parse(text: &str) -> Result<Graph> {
    let json: GraphJson = serde_json::from_str(text).map_err(TvmError::Json)?;
    let place = &Place::Graph;
    let nodes = field(json.nodes, place, "nodes")?;
    let (arguments, heads) = (field(json.arg_nodes, place, "arg_nodes")?, field(json.heads, place, "heads")?);
    let is_compiled = nodes.iter().any(|node| node.op.as_deref() == Some("tvm_op"));
    let rows = match json.node_row_ptr {
        None if !is_compiled => rows_in_use(&nodes, &heads),
        rows => field(rows, place, "node_row_ptr")?,
    };
    let results = results(&rows, nodes.len(), text.len())?;
    let nodes: Vec<_> = nodes.into_iter().enumerate().map(|(index, json)| node(json, index, &results)).try_collect()?;
    check_inputs(&nodes, &arguments)?;
    let has_plan = is_compiled || json.attrs.as_ref().is_some_and(|attrs| attrs.contains_key("storage_id"));
    let entries = has_plan.then(|| entries(&field(json.attrs, place, "attrs")?, &nodes)).transpose()?;
    let heads = heads.iter().map(|head| resolve(head, &results, place, "head")).try_collect()?;
    Ok(Graph { nodes, heads, entries })
}

fn field<T>(value: Option<T>, place: &Place, field: &'static str) -> Result<T> {
    value.ok_or_else(|| TvmError::MissingField { place: place.clone(), field })
}

/// A `node_row_ptr` that gives each node the results that are read.
fn rows_in_use(nodes: &[NodeJson], heads: &[Reference]) -> Vec<usize> {
    let mut counts = vec![1; nodes.len()];
    for reference in nodes.iter().flat_map(|node| node.inputs.iter().flatten()).chain(heads) {
        if let &[node, result, ..] = &reference[..]
            && let Some(count) = counts.get_mut(node)
        {
            *count = result.saturating_add(1).max(*count);
        }
    }
    let mut rows = vec![0usize];
    counts.into_iter().for_each(|count| rows.push(rows[rows.len() - 1].saturating_add(count)));
    rows
}

/// The entries of each node. There may be at most `limit`, so that a short file cannot ask for much memory.
fn results(rows: &[usize], nodes: usize, limit: usize) -> Result<Vec<Range<usize>>> {
    if rows.len() != nodes + 1 || rows[0] != 0 || !rows.is_sorted() {
        let problem = format!("node_row_ptr must be {} numbers that rise from 0, for {nodes} nodes", nodes + 1);
        return Err(Place::Graph.inconsistent(problem));
    }
    if rows[nodes] > limit {
        return Err(Place::Graph.inconsistent(format!("its nodes cannot have {} results", rows[nodes])));
    }
    Ok(rows.iter().tuple_windows().map(|(&start, &end)| start..end).collect())
}

/// The entry that a reference names, among the results of the `earlier` nodes.
fn resolve(reference: &[usize], earlier: &[Range<usize>], place: &Place, role: &str) -> Result<usize> {
    let entry = match *reference {
        [node, result] | [node, result, _] => earlier.get(node).and_then(|results| results.clone().nth(result)),
        _ => None,
    };
    entry.ok_or_else(|| place.inconsistent(format!("the {role} {reference:?} is not a result of an earlier node")))
}

fn node(json: NodeJson, index: usize, results: &[Range<usize>]) -> Result<Node> {
    if json.name.as_ref().is_some_and(|name| name.len() > NAME_LIMIT) {
        return Err(
            Place::Node { index, name: String::new() }.inconsistent(format!("its name has over {NAME_LIMIT} bytes"))
        );
    }
    let place = &Place::Node { index, name: json.name.clone().unwrap_or_default() };
    let (name, op) = (field(json.name, place, "name")?, field(json.op, place, "op")?);
    let operand = |reference: &Reference| resolve(reference, &results[..index], place, "input");
    let operands: Vec<_> = field(json.inputs, place, "inputs")?.iter().map(operand).try_collect()?;
    let results = results[index].clone();

    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let given = [json.param, json.attr, json.attrs].into_iter().flatten().flatten();
    let unread = given.filter(|(_, value)| !value.is_null()).map(|(name, value)| (name, text(value))).collect();
    let mut attributes = Attributes { place: place.clone(), unread };
    let kind = match &*op {
        "null" if results.len() != 1 => return Err(place.inconsistent("an input must have one result")),
        "null" => Kind::Input,
        "tvm_op" => call(&mut attributes, operands.len(), results.len())?,
        _ => Kind::Named(op),
    };
    Ok(Node { name, kind, attributes, operands, results })
}

fn call(attributes: &mut Attributes, operands: usize, results: usize) -> Result<Kind> {
    let function = attributes.required("func_name")?;
    for (name, found) in [("num_inputs", operands), ("num_outputs", results)] {
        let declared: i64 = attributes.required(name)?;
        if declared != found as i64 {
            return Err(attributes.place.inconsistent(format!("{name} is {declared}, but it has {found}")));
        }
    }
    Ok(Kind::Call { function, flatten: attributes.required::<i64>("flatten_data")? != 0 })
}

fn check_inputs(nodes: &[Node], arguments: &[usize]) -> Result<()> {
    let is_input = |node: &Node| matches!(node.kind, Kind::Input);
    if let Some(index) = arguments.iter().find(|&&index| !nodes.get(index).is_some_and(is_input)) {
        return Err(Place::Graph.inconsistent(format!("arg_nodes lists {index}, which is not a \"null\" node")));
    }
    let mut names = HashSet::new();
    match nodes.iter().find(|node| is_input(node) && !names.insert(&node.name)) {
        Some(node) => Err(node.place().inconsistent("an earlier input has the same name")),
        None => Ok(()),
    }
}

fn entries(attrs: &Object, nodes: &[Node]) -> Result<Vec<Entry>> {
    let places = nodes.iter().flat_map(|node| node.results.clone().map(|_| node.place())).collect_vec();
    let dltypes: Vec<String> = column(attrs, "dltype", "text", &places)?;
    let shapes: Vec<Vec<usize>> = column(attrs, "shape", "a list of sizes", &places)?;
    let storages = column(attrs, "storage_id", "an integer", &places)?;
    let entry = |(place, name, dims, storage): (&Place, String, Vec<usize>, i64)| {
        let known = DlType::parse(&name).and_then(|dltype| Some((dltype, dltype.dtype()?)));
        let (dltype, dtype) = known.ok_or_else(|| TvmError::InvalidDltype { place: place.clone(), dltype: name })?;
        let count = dltype.shape(&dims).iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
        if count.is_none_or(|count| count > Dim::LIMIT as usize) {
            return Err(place.inconsistent(format!("the shape {} has more than 2^47 elements", repr(&dims))));
        }
        Ok(Entry { dltype, dtype, dims, storage })
    };
    izip!(places, dltypes, shapes, storages).map(entry).collect()
}

/// A graph attribute `[tag, items]` with an item for each entry, whose nodes are at `places`.
fn column<T: DeserializeOwned>(
    attrs: &Object,
    name: &'static str,
    expected: &'static str,
    places: &[&Place],
) -> Result<Vec<T>> {
    let tagged = attrs.get(name).ok_or(TvmError::MissingAttribute { place: Place::Graph, name })?;
    let Some(items) = tagged[1].as_array().filter(|items| items.len() == places.len()) else {
        let problem = format!("the attribute {name:?} must be a tag and a list of {} items", places.len());
        return Err(Place::Graph.inconsistent(problem));
    };
    let item = |(item, &place): (&Value, &&Place)| {
        let bad = |_| TvmError::BadAttribute { place: place.clone(), name, expected, value: item.to_string() };
        T::deserialize(item).map_err(bad)
    };
    items.iter().zip(places).map(item).collect()
}

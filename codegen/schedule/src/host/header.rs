//! The C header of a library.
//!
//! A name from the model becomes an identifier only behind a fixed prefix, so it is never a keyword or a macro.

use indexmap::IndexMap;
use itertools::Itertools;
use kiln_runtime::abi::{FORMAT, MAX_RANK};
use kiln_runtime::{Descriptor, Entry, Port, Status};
use kiln_tensor::{DType, Dim, Symbol};
use rustc_hash::FxHashMap;
use serde_json::json;

use super::plan::Plan;

/// Beside `pthread`, those under which an entry point would have a name of the C library's or of the header's.
const TAKEN_PREFIXES: [&str; 14] = [
    "aio",
    "argp",
    "argz",
    "cnd",
    "epoll",
    "gai",
    "kiln_kernel",
    "memfd",
    "mtx",
    "sem",
    "thrd",
    "timer",
    "timerfd",
    "tss",
];

/// The identifier that begins the exported names of a model.
pub fn prefix(name: &str) -> String {
    let words = words(name);
    let is_taken = words.starts_with("pthread") || TAKEN_PREFIXES.contains(&&*words);
    let is_safe = words.starts_with(|c: char| c.is_ascii_alphabetic()) && !is_taken;
    if is_safe { words } else { self::words(&format!("model_{words}")) }
}

/// The name of an exported function that does nothing, after all that the header says of the inputs and outputs. The
/// header's own functions call it, so they do not link with a library that would misread their arguments.
pub fn signature_symbol(Descriptor { name, inputs, outputs, .. }: &Descriptor) -> String {
    let describe = |port: &Port| json!([port.name, port.type_text(), port.classes]);
    let ports = json!([inputs, outputs].map(|ports| ports.iter().map(describe).collect_vec()));
    format!("{name}_signature_{:.16}", blake3::hash(ports.to_string().as_bytes()).to_hex())
}

/// The header of the library that runs `plan`, which states `arena_bytes` if there are any.
pub fn header(plan: &Plan, descriptor: &Descriptor, arena_bytes: Option<usize>) -> String {
    let (statuses, signature) = (Status::ALL.iter(), signature_symbol(descriptor));
    let dtypes = DType::ALL.iter().filter(|dtype| dtype.is_computable());
    let meaning = |status: &Status| format!("    case {}: return \"{}\";", status.c_name(), status.meaning());
    // The text from the model goes in last, so that nothing in it is taken for a placeholder.
    let replacements = [
        ("@FORMAT@", FORMAT.to_string()),
        ("@MAX_RANK@", MAX_RANK.to_string()),
        (
            "@STATUSES@",
            statuses.clone().map(|&status| format!("    {} = {}", status.c_name(), status as i32)).join(",\n"),
        ),
        ("@MEANINGS@", statuses.map(meaning).join("\n")),
        ("@DTYPES@", dtypes.map(|&dtype| format!("    {} = {}", dtype_name(dtype), dtype.code())).join(",\n")),
        ("@INPUTS@", plan.inputs.len().to_string()),
        ("@OUTPUTS@", plan.outputs.len().to_string()),
        ("@KERNELS@", descriptor.kernels.len().to_string()),
        ("@ARENA_BYTES@", arena_bytes.unwrap_or(0).to_string()),
        ("@SIGNATURE@", signature.clone()),
        ("@NAME@", descriptor.name.clone()),
        (
            "@TYPED_RUN@",
            class_tables(descriptor, &signature) + &TypedRun::new(plan).render(&descriptor.name, &signature),
        ),
    ];
    let entries = Entry::ALL.iter().chain(Entry::OPTIONAL);
    let lacking = entries.filter(|&&entry| !descriptor.exports(entry));
    let mut unwanted = lacking.map(|entry| entry.symbol("@NAME@") + "(").collect_vec();
    unwanted.extend(arena_bytes.is_none().then(|| "@ARENA_BYTES@".into()));
    let paragraphs = include_str!("header.h.in").split_inclusive("\n\n");
    let template = paragraphs.filter(|paragraph| !unwanted.iter().any(|text| paragraph.contains(text))).join("");
    replacements.iter().fold(template, |text, (key, value)| text.replace(key, value))
}

/// A function that gives the label of a class, for each output that has a table of them.
fn class_tables(descriptor: &Descriptor, signature: &str) -> String {
    let mut names = TypedRun::default();
    let table = |port: &Port| {
        let (name, count) = (names.identifier("class", &port.name), port.classes.len());
        format!(
            "/* The label of a class in {}, or null. There are {count}. */\n\
             static inline const char *{}_{name}(int64_t index) {{\n    \
             static const char *const labels[] = {{\n        {}\n    }};\n    \
             {signature}();\n    \
             return index >= 0 && index < {count} ? labels[index] : NULL;\n}}\n\n",
            comment(&format!("{:?}", port.name)),
            descriptor.name,
            port.classes.iter().map(|label| string_literal(label)).format(",\n        "),
        )
    };
    descriptor.outputs.iter().filter(|port| !port.classes.is_empty()).map(table).collect()
}

/// The inline function that takes sizes and typed pointers.
#[derive(Default)]
struct TypedRun {
    /// How many parameters have each name, not counting the numbers that tell them apart.
    taken: FxHashMap<String, usize>,
    sizes: IndexMap<Symbol, String>,
    pointers: Vec<String>,
    notes: Vec<String>,
    inputs: Vec<String>,
    before_run: Vec<String>,
    after_run: Vec<String>,
}

impl TypedRun {
    fn new(plan: &Plan) -> TypedRun {
        let mut run = TypedRun::default();
        for input in &plan.inputs {
            let (name, ty) = (run.identifier("in", &input.name), &input.tensor.ty);
            let sizes = ty.shape.iter().enumerate().map(|(axis, dim)| run.size(dim, &input.name, axis)).join(", ");
            let sizes = if sizes.is_empty() { "0".into() } else { sizes };
            run.inputs.push(format!("{{(void *){name}, {}, {}, {{{sizes}}}}}", dtype_name(ty.dtype), ty.shape.len()));
            run.pointers.push(format!("const {} *{name}", c_type(ty.dtype)));
            let default = if input.default.is_some() { ", or null for the model's own" } else { "" };
            run.notes.push(format!("{name}: {:?}, {ty}{default}.", input.name));
        }
        for (position, output) in plan.outputs.iter().enumerate() {
            let (name, ty) = (run.identifier("out", &output.name), &output.tensor.ty);
            if output.is_foreseen() {
                run.pointers.push(format!("{} *{name}", c_type(ty.dtype)));
                run.before_run.push(format!("outputs[{position}].data = {name};"));
                run.notes.push(format!("{name}: {:?}, {ty}.", output.name));
            } else {
                run.pointers.push(format!("kiln_tensor *{name}"));
                run.after_run.push(format!("if (status == KILN_OK && {name}) *{name} = outputs[{position}];"));
                run.notes.push(format!("{name}: {:?}, {ty}, in memory of the context.", output.name));
            }
        }
        run
    }

    /// A dim of an input as C: a number, or a parameter.
    fn size(&mut self, dim: &Dim, input: &str, axis: usize) -> String {
        let Some(symbol) = dim.as_symbol() else { return dim.to_string() };
        if !self.sizes.contains_key(symbol) {
            let name = if symbol.name.starts_with('?') { format!("{input}_{axis}") } else { symbol.name.to_string() };
            let name = self.identifier("dim", &name);
            self.sizes.insert(symbol.clone(), name);
        }
        self.sizes[symbol].clone()
    }

    /// A new identifier. The number that makes it distinct goes into its prefix, where no name can imitate it.
    fn identifier(&mut self, kind: &str, name: &str) -> String {
        let count = self.taken.entry(words(&format!("{kind}_{name}"))).or_default();
        *count += 1;
        words(&if *count == 1 { format!("{kind}_{name}") } else { format!("{kind}{count}_{name}") })
    }

    fn render(&self, prefix: &str, signature: &str) -> String {
        let sizes = self.sizes.values().map(|name| format!("int64_t {name}"));
        let parameters = [format!("{prefix}_context *context")].into_iter().chain(sizes).chain(self.pointers.clone());
        let inputs = match &self.inputs[..] {
            [] => "const kiln_tensor *inputs = NULL;".into(),
            inputs => format!("const kiln_tensor inputs[] = {{\n        {}\n    }};", inputs.join(",\n        ")),
        };
        let opening = [
            inputs,
            format!("kiln_tensor outputs[{prefix}_OUTPUTS > 0 ? {prefix}_OUTPUTS : 1];"),
            format!("{signature}();"),
            format!("int status = {prefix}_output_shapes(context, inputs, outputs);"),
            "if (status != KILN_OK) return status;".into(),
        ];
        let run = [format!("status = {prefix}_run_tensors(context, inputs, outputs);")];
        let body = [&opening[..], &self.before_run, &run, &self.after_run, &["return status;".into()]].concat();
        format!(
            "/* Runs the model on typed buffers. A null output is discarded.\n *\n{} */\n\
             static inline int {prefix}_run(\n    {}) {{\n    {}\n}}\n",
            self.notes.iter().map(|note| format!(" * {}\n", comment(note))).join(""),
            parameters.format(",\n    "),
            body.join("\n    "),
        )
    }
}

/// The runs of ASCII letters and digits in a name, joined by single underscores.
fn words(name: &str) -> String {
    name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).join("_")
}

/// Text that stays on its line and inside its comment.
pub fn comment(text: &str) -> String {
    let escape =
        |c: char| if c == ' ' || c.is_ascii_graphic() { c.to_string() } else { c.escape_unicode().to_string() };
    text.chars().map(escape).join("").replace("*/", "* /").replace("/*", "/ *").replace("??", "? ? ")
}

/// Text as a C string, with no escape or trigraph of its own.
fn string_literal(text: &str) -> String {
    let is_plain = |byte: u8| byte == b' ' || byte.is_ascii_graphic() && !b"\"\\?".contains(&byte);
    let escape = |byte: u8| if is_plain(byte) { char::from(byte).to_string() } else { format!("\\{byte:03o}") };
    format!("\"{}\"", text.bytes().map(escape).join(""))
}

fn dtype_name(dtype: DType) -> String {
    format!("KILN_{}", dtype.name().to_uppercase())
}

/// Narrow floats are their bits.
fn c_type(dtype: DType) -> String {
    match dtype {
        DType::F32 | DType::F64 | DType::Bool => dtype.name().into(),
        _ => format!("{}int{}_t", if dtype.is_signed() { "" } else { "u" }, 8 * dtype.size()),
    }
}

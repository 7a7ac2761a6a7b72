//! The Rust module that calls a library.
//!
//! A name from the model becomes a raw identifier of ASCII letters and digits, or else stays quoted.

use std::collections::HashMap;

use itertools::Itertools;
use kiln_runtime::abi::MAX_RANK;
use kiln_runtime::{Descriptor, Entry, Port, Status};
use kiln_tensor::DType;

const RESET_METHOD: &str = "
        /// Takes the state, which each run that succeeds hands to the next, back to how it was in a new instance.
        pub fn reset(&mut self) {
            // SAFETY: it takes only the context.
            unsafe { reset(self.0) }
        }
";

const TRUNCATE_METHOD: &str = "
        /// Keeps only the first `length` entries of the state along the axes on which it grows.
        pub fn truncate(&mut self, length: usize) -> Result<(), Error> {
            // SAFETY: it checks the length.
            self.check(unsafe { truncate(self.0, length.try_into().unwrap_or(i64::MAX)) })
        }
";

/// The module `name`, for the library that a descriptor describes.
pub fn render(name: &str, descriptor: &Descriptor) -> String {
    let (inputs, outputs) = (fields(&descriptor.inputs), fields(&descriptor.outputs));
    let lines = |fields: &[Field], depth: usize, line: fn(&Field, usize) -> String| {
        let text = fields.iter().enumerate().map(|(position, field)| line(field, position)).join("\n");
        text.lines().map(|line| format!("{}{line}\n", "    ".repeat(depth))).join("")
    };
    let status = |&status: &Status| {
        format!("        /// Means that {}.\n        {status:?} = {},\n", status.meaning(), status as i32)
    };
    let failures = || Status::ALL.iter().filter(|&&status| status != Status::Ok);
    let lifetime = |fields: &[Field], lifetime: &str| if fields.is_empty() { String::new() } else { lifetime.into() };
    let method = |entry: Entry, text: &str| if descriptor.exports(entry) { text.into() } else { String::new() };
    let value = |key: &str| match key {
        "MODULE" => name.into(),
        "MAX_RANK" => MAX_RANK.to_string(),
        "BOOL" => DType::Bool.code().to_string(),
        "CREATE" => Entry::Create.symbol(&descriptor.name),
        "DESTROY" => Entry::Destroy.symbol(&descriptor.name),
        "RUN" => Entry::Run.symbol(&descriptor.name),
        "ERROR" => Entry::Error.symbol(&descriptor.name),
        "RESET" => Entry::Reset.symbol(&descriptor.name),
        "TRUNCATE" => Entry::Truncate.symbol(&descriptor.name),
        "RESET_METHOD" => method(Entry::Reset, RESET_METHOD),
        "TRUNCATE_METHOD" => method(Entry::Truncate, TRUNCATE_METHOD),
        "KINDS" => failures().map(status).join(""),
        "MEANINGS" => failures().map(|status| format!("(ErrorKind::{status:?}, {:?})", status.meaning())).join(", "),
        "INPUTS_LIFETIME" => lifetime(&inputs, "<'a>"),
        "OUTPUTS_LIFETIME" => lifetime(&outputs, "<'m>"),
        "INPUT_COUNT" => inputs.len().to_string(),
        "OUTPUT_COUNT" => outputs.len().to_string(),
        "INPUT_FIELDS" => lines(&inputs, 2, |field, _| field.declaration("'a")),
        "OUTPUT_FIELDS" => lines(&outputs, 2, |field, _| field.declaration("'m")),
        "ARGUMENTS" => lines(&inputs, 4, |field, _| field.argument()),
        "RESULTS" => lines(&outputs, 5, |field, at| format!("r#{}: outputs[{at}].view(),", field.name)),
        "CLASSES" => lines(&outputs, 1, |field, _| field.class_table()),
        _ => unreachable!("the template has no @{key}@"),
    };
    // Text and placeholders alternate, and nothing from the model is ever taken for one.
    let parts = include_str!("module.rs.in").split('@').zip([false, true].into_iter().cycle());
    parts.map(|(part, is_key)| if is_key { value(part) } else { part.into() }).collect()
}

/// A name in lower case that may follow `r#`. `kind` goes in front of one that could not.
pub fn identifier(name: &str, kind: &str) -> String {
    let words =
        name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).join("_").to_lowercase();
    let is_valid = words.starts_with(char::is_alphabetic) && !["crate", "self", "super"].contains(&&*words);
    if is_valid { words } else { format!("{kind}_{words}").trim_end_matches('_').into() }
}

/// One of the tensors that stand for an input or output in C.
struct Field<'d> {
    name: String,
    port: &'d Port,
    about: String,
    dtype: DType,
    rank: usize,
}

fn fields(ports: &[Port]) -> Vec<Field<'_>> {
    let (mut fields, mut counts) = (Vec::new(), HashMap::<String, usize>::new());
    for port in ports {
        let mut add = |suffix: &str, about: String, dtype, rank| {
            let mut name = identifier(&port.name, "value") + suffix;
            let count = *counts.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
            if count > 1 {
                // No other name has two underscores in a row.
                name += &format!("__{count}");
            }
            fields.push(Field { name, port, about, dtype, rank });
        };
        let quoted = format!("`{:?}`", port.name);
        add("", format!("{quoted}: `{}`", port.type_text().escape_debug()), port.dtype, port.shape.len());
        if port.sequence {
            add("_shapes", format!("The shape of each item of {quoted}, padded to {MAX_RANK} with -1"), DType::I64, 2);
        }
        if port.optional {
            add("_present", format!("Whether {quoted} holds a value"), DType::Bool, 0);
        }
    }
    fields
}

impl Field<'_> {
    fn declaration(&self, lifetime: &str) -> String {
        let (name, about) = (&self.name, &self.about);
        let tensor = format!("Tensor<{lifetime}, {}, {}>", element(self.dtype), self.rank);
        match self.port.has_default {
            true => format!("/// {about}, or none for the model's own.\npub r#{name}: Option<{tensor}>,"),
            false => format!("/// {about}.\npub r#{name}: {tensor},"),
        }
    }

    fn argument(&self) -> String {
        let (name, code) = (&self.name, self.dtype.code());
        match self.port.has_default {
            true => format!("inputs.r#{name}.map_or(Raw::NULL, |tensor| Raw::of(tensor, {code})),"),
            false => format!("Raw::of(inputs.r#{name}, {code}),"),
        }
    }

    fn class_table(&self) -> String {
        let Port { name, classes, .. } = self.port;
        if classes.is_empty() {
            return String::new();
        }
        let constant = format!("{}_CLASSES: [&str; {}]", self.name.to_uppercase(), classes.len());
        format!("/// The labels of the positions or the columns in `{name:?}`.\npub static {constant} = {classes:?};")
    }
}

/// Narrow floats are their bits.
fn element(dtype: DType) -> String {
    let bits = 8 * dtype.size();
    match dtype {
        DType::Bool => "bool".into(),
        DType::F32 | DType::F64 => format!("f{bits}"),
        _ => format!("{}{bits}", if dtype.is_signed() { 'i' } else { 'u' }),
    }
}

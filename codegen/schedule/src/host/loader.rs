//! The JavaScript that loads a WebAssembly module, and its declarations in TypeScript.

use std::mem::offset_of;

use itertools::Itertools;
use kiln_runtime::abi::RawTensor;
use kiln_tensor::{DType, TensorType};
use serde_json::json;

use super::header::comment;
use super::plan::Plan;

/// The text of a model's loader.
#[derive(Clone, Debug)]
pub struct Loader {
    /// All that the script knows of the model, as JSON.
    model: String,
    /// Its `.d.mts` file.
    pub types: String,
}

impl Loader {
    pub(super) fn new(plan: &Plan, prefix: &str) -> Loader {
        let inputs = || plan.inputs.iter().map(|input| (&*input.name, &input.tensor.ty, input.default.is_some()));
        let outputs = || plan.outputs.iter().map(|output| (&*output.name, &output.tensor.ty, false));
        let entry = |(name, ty, has_default): (&str, &TensorType, bool)| {
            json!({
                "name": name,
                "dtype": ty.dtype.code(),
                "array": array_type(ty.dtype),
                "rank": ty.shape.len(),
                "fixed": ty.shape.to_static(),
                "hasDefault": has_default,
            })
        };
        let model = json!({
            "prefix": prefix,
            "layout": {
                "size": size_of::<RawTensor>(),
                "dtype": offset_of!(RawTensor, dtype),
                "rank": offset_of!(RawTensor, rank),
                "shape": offset_of!(RawTensor, shape),
            },
            "inputs": inputs().map(entry).collect_vec(),
            "outputs": outputs().map(entry).collect_vec(),
        });

        let field = |(name, ty, has_default): (&str, &TensorType, bool), kind: &str| {
            let (note, optional) = (comment(&ty.to_string()), if has_default { "?" } else { "" });
            format!("  /** {note} */\n  {}{optional}: {kind}<{}>;\n", json!(name), array_type(ty.dtype))
        };
        let input_kind = |ty: &TensorType| if ty.shape.to_static().is_some() { "FixedTensor" } else { "Tensor" };
        let types = format!(
            "{}\nexport interface Inputs {{\n{}}}\n\nexport interface Outputs {{\n{}}}\n",
            include_str!("loader.d.mts"),
            inputs().map(|input| field(input, input_kind(input.1))).join(""),
            outputs().unique_by(|output| output.0).map(|output| field(output, "Tensor")).join(""),
        );
        Loader { model: model.to_string(), types }
    }

    /// Its `.mjs` file, which lies beside a module with this name.
    pub fn script(&self, module_file: &[u8]) -> String {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        let escape = |&byte: &u8| if is_plain(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") };
        format!(
            "{}\nconst MODEL = {};\nconst moduleUrl = () => new URL(\"./{}\", import.meta.url);\n",
            include_str!("loader.mjs"),
            self.model,
            module_file.iter().map(escape).join(""),
        )
    }
}

/// Narrow floats are their bits.
fn array_type(dtype: DType) -> String {
    let bits = 8 * dtype.size();
    match dtype {
        DType::F32 | DType::F64 => format!("Float{bits}Array"),
        _ => format!(
            "{}{}{bits}Array",
            if bits == 64 { "Big" } else { "" },
            if dtype.is_signed() { "Int" } else { "Uint" }
        ),
    }
}

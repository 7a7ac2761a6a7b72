//! What the commands do with TVM's graphs, params and libraries.

use std::path::{Path, PathBuf};

use clap::Args;
use kiln::formats::{read_file, write_file};
use kiln::tensor::Datum;
use kiln::tvm::{Executor, Graph, Library, Params, import, params};
use kiln::{Signature, Values};

use crate::arguments::BindingArgs;
use crate::failure::Failure;
use crate::files::{has_extension, write_archive};

/// What runs a compiled TVM graph.
#[derive(Args)]
pub struct LibraryArgs {
    /// The library that TVM built for a graph of tvm_op nodes; its code runs in kiln's process
    #[arg(long = "lib", value_name = "FILE", help_heading = "TVM")]
    pub path: Option<PathBuf>,
}

/// A graph with its params.
pub struct Bundle {
    graph: Graph,
    params: Params,
    /// Params are inputs with a default.
    pub signature: Signature,
}

impl Bundle {
    pub fn read(path: &Path, bindings: &BindingArgs) -> Result<Bundle, Failure> {
        bindings.forbid_specialising()?;
        let graph = kiln::load_tvm_graph(path)?;
        let params = bindings.params.as_deref().map(read_params).transpose()?.unwrap_or_default();
        let mut signature = Signature::from(&import(&graph, &Params::new())?);
        signature.defaults = signature.inputs.keys().filter(|&name| params.contains_key(name)).cloned().collect();
        Ok(Bundle { graph, params, signature })
    }

    /// The params, overridden by the inputs in their declared element types.
    pub fn arguments(&self, inputs: &Values) -> Result<Params, Failure> {
        let mut arguments = self.params.clone();
        for (name, datum) in self.signature.inputs.keys().zip(self.signature.arrange(inputs)?) {
            arguments.extend(datum.as_tensor().map(|tensor| (name.clone(), tensor.clone())));
        }
        Ok(arguments)
    }

    pub fn run(&self, library: &Path, inputs: &Values, threads: usize) -> Result<Values, Failure> {
        let mut executor = Executor::new(&self.graph, &Library::open(library)?, threads)?;
        executor.set_params(&self.arguments(inputs)?)?;
        let names = self.signature.outputs.iter().map(|(name, _)| name.clone());
        Ok(names.zip(executor.run()?.into_iter().map(Datum::from)).collect())
    }
}

pub fn read_params(path: &Path) -> kiln::Result<Params> {
    Ok(params::from_bytes(read_file(path)?).map_err(|error| error.in_file(path))?)
}

/// Whether a file is named as params are, in either format.
pub fn holds_params(path: &Path) -> bool {
    has_extension(path, "params") || has_extension(path, "npz")
}

/// Writes params in the format that `output` is named for.
pub fn convert_params(source: &Path, output: &Path) -> Result<(), Failure> {
    let params = read_params(source)?;
    if has_extension(output, "npz") {
        return Ok(write_archive(&values(params), output)?);
    }
    Ok(write_file(output, [params::to_bytes(&params)?])?)
}

pub fn values(params: Params) -> Values {
    params.into_iter().map(|(name, tensor)| (name, tensor.into())).collect()
}

//! `kiln opt`

use std::fs;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use kiln::Error;
use kiln::grammar::onnx_std;
use kiln::graph::{Model, Type, Value};
use kiln::passes::{Pipeline, Progress, Registry};

use crate::arguments::BindingArgs;
use crate::failure::Failure;
use crate::files::has_extension;
use crate::table::table;
use crate::tvm::{convert_params, holds_params};

/// The passes that keep a model in ONNX's operators.
const ONNX_PASSES: &str = "fold,cse,dce,infer";

/// Run passes on a model, and print or save the result
#[derive(Args)]
#[command(after_help = "\
Examples:
  kiln opt model.onnx --passes expand,simplify,dce
  kiln opt model.onnx --passes none -o model.onnxtxt
  kiln opt model.onnx --dim batch=1 -o simpler.onnx
  kiln opt graph.params -o weights.npz")]
pub struct Opt {
    /// A .onnx file, ONNX text or a TVM graph; or TVM params to convert
    #[arg(required_unless_present = "list")]
    pub model: Option<PathBuf>,
    /// The passes to run [default: standard; fold,cse,dce,infer for .onnx, for onnx-std and without weights or ranks]
    #[arg(long, value_name = "A,B")]
    passes: Option<String>,
    /// A .onnx file, a .params or .npz file for TVM params, or else text [default: print the text]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The syntax of the text that is written
    #[arg(long, value_enum, default_value_t)]
    dialect: Dialect,
    /// Name and describe every pass
    #[arg(long, exclusive = true)]
    list: bool,
    /// Report each pass's time and the nodes it leaves, on standard error
    #[arg(long)]
    time: bool,
    /// Report what each pass declines to do and why, such as each fusion, on standard error
    #[arg(long)]
    explain: bool,
    /// Verify the graph after each pass
    #[arg(long)]
    verify: bool,
    /// Write the model as text and as DOT into this folder after each pass
    #[arg(long, value_name = "FOLDER")]
    dump_dir: Option<PathBuf>,
    #[command(flatten)]
    bindings: BindingArgs,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Dialect {
    #[default]
    Official,
    OnnxStd,
}

impl Opt {
    pub fn execute(&self) -> Result<String, Failure> {
        let registry = Registry::default();
        let Some(path) = &self.model else { return Ok(list(&registry)) };
        if let Some(output) = self.output.as_ref().filter(|output| holds_params(output)) {
            convert_params(self.bindings.params.as_ref().unwrap_or(path), output)?;
            return Ok(String::new());
        }
        let binary = self.output.as_ref().is_some_and(|output| has_extension(output, "onnx"));
        // The process is about to end, which frees a large graph sooner than dropping it would.
        let mut model = ManuallyDrop::new(self.bindings.load(path)?);
        let stays_onnx = binary || self.dialect == Dialect::OnnxStd || is_incomplete(&model);
        let default = if stays_onnx { ONNX_PASSES } else { "standard" };
        let pipeline = registry.pipeline(self.passes.as_deref().unwrap_or(default))?;
        let pipeline = if self.verify { pipeline.verified() } else { pipeline };
        let pipeline = if self.explain { pipeline.explained() } else { pipeline };
        self.dump("00-input", &model)?;
        pipeline.run_observed(&mut model, |progress, model| self.observe(progress, model))?;
        match (&self.output, self.dialect) {
            (None, Dialect::Official) => return Ok(kiln::print(&model)),
            (None, Dialect::OnnxStd) => return Ok(onnx_std::print(&model).map_err(Error::from)?),
            (Some(output), Dialect::OnnxStd) if !binary => onnx_std::save(&model, output).map_err(Error::from)?,
            (Some(output), _) => kiln::save(&model, output)?,
        }
        Ok(String::new())
    }

    fn observe(&self, Progress { number, pass, elapsed, remarks }: Progress, model: &Model) -> kiln::Result<()> {
        remarks.iter().for_each(|remark| eprintln!("{pass}: {remark}"));
        if self.time {
            eprintln!("{pass:<12}{:>10.2} ms{:>9} nodes", elapsed.as_secs_f64() * 1e3, model.graph.len());
        }
        self.dump(&format!("{number:02}-{pass}"), model)
    }

    fn dump(&self, stem: &str, model: &Model) -> kiln::Result<()> {
        self.dump_dir.as_deref().map_or(Ok(()), |folder| dump(folder, stem, model))
    }
}

/// Whether it lacks something that expanding it needs: weights, the rank of an input, or the meaning of a TVM node.
fn is_incomplete(model: &Model) -> bool {
    let is_unranked = |input: Value| matches!(model.graph[input].ty, Type::Unranked(_));
    !model.omitted().is_empty() || model.graph.inputs().any(is_unranked) || kiln::tvm::is_opaque(model)
}

fn dump(folder: &Path, stem: &str, model: &Model) -> kiln::Result<()> {
    fs::create_dir_all(folder).map_err(Error::writing(folder))?;
    let files = [("onnxtxt", kiln::print(model)), ("dot", kiln::passes::Dot::default().draw(&model.graph))];
    for (extension, text) in files {
        kiln::formats::write_file(&folder.join(format!("{stem}.{extension}")), [text])?;
    }
    Ok(())
}

fn list(registry: &Registry) -> String {
    let standard = Vec::from_iter(Pipeline::standard().passes().map(|pass| pass.name().to_owned())).join(",");
    let passes = registry.passes().map(|pass| [pass.name().into(), pass.description().into()]);
    table(b"<<", passes.chain([["standard".into(), standard], ["none".into(), "Nothing".into()]]))
}

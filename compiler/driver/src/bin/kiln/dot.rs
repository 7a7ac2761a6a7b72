//! `kiln dot`

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Args;
use kiln::Options;
use kiln::formats::{Scratch, write_file};
use kiln::graph::Model;
use kiln::passes::{Dot, Registry, neighbourhood};

use crate::arguments::{BindingArgs, RunArgs};
use crate::bench::{Timing, measure_model};
use crate::failure::Failure;
use crate::files::{deliver, has_extension};

/// Draw a model
#[derive(Args)]
#[command(after_help = "\
Examples:
  kiln dot resnet.onnx -o resnet.svg
  kiln dot resnet.onnx --passes standard --profile -o fused.png
  kiln dot minilm.onnx --around /encoder/layer.0/attention/self/Softmax --depth 4")]
pub struct Draw {
    /// A .onnx file, or ONNX text
    pub model: PathBuf,
    /// The passes to run first; `none` draws a model whose shapes are at fault
    #[arg(long, value_name = "A,B", default_value = "infer")]
    passes: String,
    /// A .svg, .png or .pdf file, which Graphviz renders, or else DOT [default: print the DOT]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Draw only what is near the node or value of this name
    #[arg(long, value_name = "NODE")]
    around: Option<String>,
    /// How many edges away is near
    #[arg(long, value_name = "N", default_value_t = 3, requires = "around")]
    depth: usize,
    /// Run the model, and colour each node by its time
    #[arg(long)]
    profile: bool,
    #[command(flatten)]
    run: RunArgs,
    #[command(flatten)]
    bindings: BindingArgs,
}

impl Draw {
    pub fn execute(&self) -> Result<String, Failure> {
        let pipeline = Registry::default().pipeline(&self.passes)?;
        let model = self.bindings.read(&self.model)?;
        let times = if self.profile { self.times(model.clone())? } else { HashMap::new() };
        let mut model = self.bindings.apply(model)?;
        pipeline.run(&mut model)?;
        let near = |name: &String| {
            let nodes = neighbourhood(&model.graph, name, self.depth);
            if nodes.is_empty() { Err(Failure::UnknownNode(name.clone())) } else { Ok(nodes) }
        };
        let text = Dot { only: self.around.as_ref().map(near).transpose()?, times }.draw(&model.graph);
        let output = self.output.as_deref();
        let format =
            ["svg", "png", "pdf"].into_iter().find(|format| output.is_some_and(|file| has_extension(file, format)));
        let Some((format, output)) = format.zip(output) else { return deliver(text, output) };
        render(&text, format, output)?;
        Ok(String::new())
    }

    /// The time of each source node: an equal part of that of each kernel it went into.
    fn times(&self, model: Model) -> Result<HashMap<String, f64>, Failure> {
        let mut times = HashMap::new();
        for kernel in measure_model(model, &self.run, &self.bindings, &Options::default(), Timing::PROFILE)?.kernels {
            for node in &kernel.nodes {
                // The descriptor gives `name (operator)`.
                let name = node.rsplit_once(" (").map_or(&**node, |(name, _)| name);
                *times.entry(name.into()).or_default() += kernel.ms / kernel.nodes.len() as f64;
            }
        }
        Ok(times)
    }
}

fn render(text: &str, format: &str, output: &Path) -> Result<(), Failure> {
    let scratch = Scratch::temporary()?;
    let source = scratch.path().join("model.dot");
    write_file(&source, [text])?;
    let run = Command::new("dot").arg(format!("-T{format}")).arg(source).output();
    let run = run.map_err(|cause| Failure::Tool { program: "Graphviz's `dot`".into(), cause })?;
    if !run.status.success() {
        return Err(Failure::Refused(format!("Graphviz failed: {}", String::from_utf8_lossy(&run.stderr).trim_end())));
    }
    Ok(write_file(output, [run.stdout])?)
}

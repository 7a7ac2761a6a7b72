//! Passes by name.

use std::sync::Arc;

use indexmap::IndexMap;
use kiln_graph::expand;

use crate::fuse::Fuse;
use crate::{GraphPass, ModelPass, Pass, PassError, Pipeline};

pub(crate) const INFER: ModelPass = ModelPass {
    name: "infer",
    description: "Works out the type and shape of every value",
    rewrite: |model| {
        model.graph = expand::infer(model)?;
        Ok(())
    },
};

pub(crate) const INTEGER: ModelPass = ModelPass {
    name: "integer",
    description: "Multiplies the codes of dequantised tensors as integers",
    rewrite: |model| {
        *model = crate::integer(model);
        Ok(())
    },
};

pub(crate) const EXPAND: ModelPass = ModelPass {
    name: "expand",
    description: "Turns ONNX operators into core ones",
    rewrite: |model| {
        model.graph = expand::expand(model)?;
        model.functions.clear();
        Ok(())
    },
};

pub(crate) const FOLD: ModelPass = ModelPass {
    name: "fold",
    description: "Computes what depends on constants alone",
    rewrite: |model| {
        crate::fold(model);
        Ok(())
    },
};

pub(crate) const DCE: GraphPass =
    GraphPass { name: "dce", description: "Removes what no output depends on", rewrite: crate::dce };

pub(crate) const CSE: GraphPass =
    GraphPass { name: "cse", description: "Merges nodes that compute the same", rewrite: crate::cse };

pub(crate) const SIMPLIFY: GraphPass =
    GraphPass { name: "simplify", description: "Reads through views and applies identities", rewrite: crate::simplify };

pub(crate) const TRIM: GraphPass =
    GraphPass { name: "trim", description: "Drops the taps of a filter that meet only padding", rewrite: crate::trim };

pub(crate) const MIRROR: GraphPass = GraphPass {
    name: "mirror",
    description: "Halves the products of filters that are symmetric about their middle",
    rewrite: crate::mirror,
};

pub(crate) const LAYOUT: GraphPass = GraphPass {
    name: "layout",
    description: "Chooses the order of each tensor's axes in memory",
    rewrite: crate::layout,
};

/// The passes that a list of names can choose from. The default one holds kiln's own.
#[derive(Clone)]
pub struct Registry {
    passes: IndexMap<String, Arc<dyn Pass>>,
}

impl Default for Registry {
    fn default() -> Registry {
        Registry { passes: IndexMap::new() }
            .with(INFER)
            .with(INTEGER)
            .with(EXPAND)
            .with(FOLD)
            .with(DCE)
            .with(CSE)
            .with(SIMPLIFY)
            .with(TRIM)
            .with(MIRROR)
            .with(LAYOUT)
            .with(Fuse)
    }
}

impl Registry {
    /// Adds a pass, in the place of any with the same name.
    pub fn with(mut self, pass: impl Pass + 'static) -> Registry {
        self.passes.insert(pass.name().to_owned(), Arc::new(pass));
        self
    }

    /// Every pass, in the order they were added.
    pub fn passes(&self) -> impl Iterator<Item = &dyn Pass> {
        self.passes.values().map(|pass| &**pass)
    }

    /// The pipeline that a comma-separated list names. `standard` stands for [`Pipeline::standard`] and `none` for
    /// nothing.
    pub fn pipeline(&self, list: &str) -> Result<Pipeline, PassError> {
        list.split(',').map(str::trim).try_fold(Pipeline::default(), |pipeline, name| {
            match (self.passes.get(name), name) {
                (Some(pass), _) => Ok(pipeline.then_shared(pass.clone())),
                (None, "standard") => Ok(pipeline.chain(Pipeline::standard())),
                (None, "none") => Ok(pipeline),
                (None, _) => {
                    Err(PassError::Unknown { name: name.into(), known: self.passes.keys().cloned().collect() })
                }
            }
        })
    }
}

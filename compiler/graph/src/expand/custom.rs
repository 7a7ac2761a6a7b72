//! Operators that a user defines.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;

use super::{Builder, Call, Result, Results};
use crate::ops::Attributes;
use crate::{Function, Model, OnnxOp};

type Expansion = dyn Fn(&mut Builder, &Call, &mut Attributes) -> Result<Results> + Send + Sync;

/// The operators that [`Model::define`] has given a meaning, by domain and name. Cheap to clone.
#[derive(Clone, Default)]
pub struct Expansions(Arc<IndexMap<(String, String), Arc<Expansion>>>);

impl Expansions {
    pub(super) fn get(&self, op: &OnnxOp) -> Option<&Expansion> {
        self.0.get(&(op.domain.clone(), op.op_type.clone())).map(|expansion| &**expansion)
    }
}

impl fmt::Debug for Expansions {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl Model {
    /// Defines an operator that kiln does not know, such as `acme.nn.Mix`, as kiln defines its own: by writing each use
    /// in core operators. That is its shape rule too. An attribute or operand that it does not ask for is an error.
    ///
    /// No file can hold an expansion, so a saved model has only the calls.
    pub fn define(
        &mut self,
        name: &str,
        expansion: impl Fn(&mut Builder, &Call, &mut Attributes) -> Result<Results> + Send + Sync + 'static,
    ) {
        let OnnxOp { domain, op_type, .. } = OnnxOp::named(name);
        self.import_domain(&domain, 1);
        Arc::make_mut(&mut self.expansions.0).insert((domain, op_type), Arc::new(expansion));
    }

    /// Defines an operator by an ONNX function, in the place of any of the same name. It is saved with the model.
    pub fn define_function(&mut self, function: Function) {
        self.import_domain(&function.domain, 1);
        function.opsets.iter().for_each(|(domain, &version)| self.import_domain(domain, version));
        self.functions.retain(|own| own.key() != function.key());
        self.functions.push(function);
    }

    /// A valid model imports each domain that it uses. Importing the default one would change what its nodes mean.
    fn import_domain(&mut self, domain: &str, version: i64) {
        if !domain.is_empty() {
            self.opsets.entry(domain.into()).or_insert(version);
        }
    }
}

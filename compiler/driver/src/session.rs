//! Running compiled models.

use std::path::Path;

use kiln_runtime::{Context, Library};

use crate::{Result, Signature, Values};

/// A compiled model with the memory and threads for one run at a time.
pub struct Session {
    context: Context,
    signature: Signature,
}

impl Session {
    /// Loads a library that kiln compiled. 0 threads means one for each core.
    pub fn open(library: impl AsRef<Path>, threads: usize) -> Result<Session> {
        Ok(Library::open(library)?.context(threads)?.into())
    }

    /// What it takes and gives.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The layer below, for profiles and for calls that copy nothing.
    pub fn context(&mut self) -> &mut Context {
        &mut self.context
    }

    /// Runs the model. Inputs of another element type are converted, if that keeps their meaning.
    pub fn run(&mut self, inputs: &Values) -> Result<Values> {
        let outputs = self.context.run(&self.signature.arrange(inputs)?)?;
        Ok(self.signature.outputs.iter().map(|(name, _)| name.clone()).zip(outputs).collect())
    }
}

impl From<Context> for Session {
    fn from(context: Context) -> Session {
        Session { signature: Signature::from(&**context.descriptor()), context }
    }
}

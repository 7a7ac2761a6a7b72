//! What a file says that does not change its meaning.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

/// Doc strings, metadata and the like, kept by a reader so that a writer can put them back. Cheap to clone.
#[derive(Clone, Default)]
pub struct Details(Option<Arc<dyn Any + Send + Sync>>);

impl Details {
    /// Details that hold `content`.
    pub fn new(content: impl Any + Send + Sync) -> Details {
        Details(Some(Arc::new(content)))
    }

    /// The content, if it is a `T`.
    pub fn get<T: Any>(&self) -> Option<&T> {
        self.0.as_deref()?.downcast_ref()
    }
}

impl fmt::Debug for Details {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.0.is_some() { "Details(..)" } else { "Details()" })
    }
}

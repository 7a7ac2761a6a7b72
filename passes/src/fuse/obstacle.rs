//! Why two formulas stay apart.

/// What keeps a producer ("it") out of the formula or the kernel of its reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("it is an output")]
    Output,
    #[error("{0} kernels read it")]
    Shared(usize),
    #[error("the formula would have more than {0} parts")]
    TooLarge(usize),
    #[error("it is read at several indices")]
    SeveralLoads,
    #[error("each element would be computed more than once")]
    RepeatsWork,
    #[error("both have a reduction")]
    TwoReductions,
    #[error("its sums are not read once each and in order")]
    Reordered,
    #[error("its sums are read under a condition")]
    Conditional,
    #[error("the indices would grow too large")]
    LargeIndices,
    #[error("its product would lose its columns")]
    SpoilsProduct,
    #[error("the kernel has {0} stages already")]
    TooManyStages(usize),
    #[error("the reader only moves elements")]
    ReaderIsView,
    #[error("they share no rows")]
    NoRows,
    #[error("a row would take more than {0} bytes")]
    WideRows(i64),
    #[error("a product's columns are not the axes after the shared rows")]
    SplitsProduct,
    #[error("a product needs all of it as its right factor")]
    RightFactor,
    #[error("a window needs loops of its own")]
    Window,
    #[error("a product with weights must be the last stage and the only product")]
    Weights,
}

impl Obstacle {
    /// Fails with this obstacle unless the condition holds.
    pub fn unless(self, condition: bool) -> Result<(), Obstacle> {
        if condition { Ok(()) } else { Err(self) }
    }
}

/// What stood in the way of each of the two steps, when it was last tried.
#[derive(Clone, Copy, Default)]
pub struct Refusal {
    pub inlining: Option<Obstacle>,
    pub staging: Option<Obstacle>,
}

impl Refusal {
    /// The reasons as a clause, if there are any.
    pub fn reasons(self) -> Option<String> {
        Some(match (self.inlining, self.staging?) {
            (None, only) | (_, only @ (Obstacle::Output | Obstacle::Shared(_))) => only.to_string(),
            (Some(inlining), staging) => format!("not inlined, since {inlining}; not a stage, since {staging}"),
        })
    }
}

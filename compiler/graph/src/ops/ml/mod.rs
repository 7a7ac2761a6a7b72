//! The operators of `ai.onnx.ml`, on numeric data.
//!
//! No compiled tensor holds strings or maps. A string label is its position in a table of classes, and a map from
//! classes to scores is a row with a column for each class. [`class_table`] finds the table of an output.

mod classes;
mod encode;
mod features;
mod forest;
mod linear;
mod scores;
mod svm;
mod trees;

pub use classes::{ZipMap, class_table};
pub use encode::{LabelEncoder, OneHotEncoder};
pub use features::{ArrayFeatureExtractor, Binarizer, FeatureVectorizer, Imputer, Norm, Normalizer, Scaler};
pub use forest::Aggregate;
pub use linear::{LinearClassifier, LinearRegressor};
pub use scores::PostTransform;
pub use svm::{KernelFunction, KernelType, SvmClassifier, SvmRegressor};
pub use trees::{ListedNodes, TreeEnsemble, TreeEnsembleClassifier, TreeEnsembleRegressor};

use super::prelude::*;

/// The features as a matrix of this type, with a row for each sample. A vector is one sample.
fn samples(b: &mut Builder, x: &Array, dtype: DType) -> Result<Array> {
    let matrix = match &x.shape()[..] {
        [_, _] => x.clone(),
        [features] => b.reshape(x, [Dim::ONE, features.clone()])?,
        _ => return Err(invalid!("{} must have 1 or 2 axes", x.ty())),
    };
    b.cast(&matrix, dtype)
}

/// The list called `name` as a matrix with this many rows.
fn matrix(b: &mut Builder, entries: &[f32], rows: usize, name: &str) -> Result<Array> {
    ensure!(rows > 0 && entries.len().is_multiple_of(rows), "{name} does not divide into {rows} rows");
    Ok(b.constant(Tensor::new(&[rows, entries.len() / rows], entries)))
}

/// The sum of `term(feature, entry)` over each sample and each row of a matrix.
fn against_rows(b: &mut Builder, x: &Array, rows: &Array, term: impl FnOnce(Expr, Expr) -> Expr) -> Result<Array> {
    let depth = b.require_equal(&x.shape()[1], &rows.shape()[1], "the number of features differs from the model's")?;
    b.compute([x.shape()[0].clone(), rows.shape()[0].clone()], |i| {
        Expr::sum(&[depth], |k| term(x.at(&[i[0].clone(), k[0].clone()]), rows.at(&[i[1].clone(), k[0].clone()])))
    })
}

/// The product of each sample with each row of a matrix.
fn products(b: &mut Builder, x: &Array, rows: &Array) -> Result<Array> {
    against_rows(b, x, rows, |feature, entry| feature * entry)
}

/// `x` plus the list called `name`, which has an entry for each column or for all, unless it is empty.
fn shifted(b: &mut Builder, x: &Array, list: Tensor, name: &str) -> Result<Array> {
    if list.is_empty() { Ok(x.clone()) } else { by_column(b, x, list, name, |x, entry| x + entry) }
}

/// Applies a function to each element and its column's entry in the list called `name`, or the only entry.
fn by_column(
    b: &mut Builder,
    x: &Array,
    list: Tensor,
    name: &str,
    apply: impl FnOnce(Expr, Expr) -> Expr,
) -> Result<Array> {
    let list = if list.len() == 1 {
        b.constant(list.reshaped(Vec::new())?)
    } else {
        let list = b.constant(list);
        b.require_shape(&list, &[x.shape().last().unwrap_or(&Dim::ONE).clone()], name)?;
        list
    };
    b.map([x, &list], |[element, entry]| apply(element, entry.cast(x.dtype())))
}

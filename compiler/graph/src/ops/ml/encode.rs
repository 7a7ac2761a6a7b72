//! Looking numbers up in tables.

use crate::formula::FormulaError;
use crate::ops::heap::position_of;
use crate::ops::nonzero::take;
use crate::ops::prelude::*;
use crate::ops::routines::{int64s, routine};

operators! {
    /// Replaces each key by its value, and anything else by a default. Of equal keys the last one counts.
    LabelEncoder {
        keys_int64s: Option<Vec<i64>>,
        keys_floats: Option<Vec<f32>>,
        keys_tensor: Option<Tensor>,
        values_int64s: Option<Vec<i64>>,
        values_floats: Option<Vec<f32>>,
        values_tensor: Option<Tensor>,
        default_int64: i64 = -1,
        default_float: f32 = -0.0,
        default_tensor: Option<Tensor>,
        default_string: Option<String>,
    }
    /// Marks each number's category along a new last axis. One without a category is an error unless `zeros` is set.
    OneHotEncoder { cats_int64s: Option<Vec<i64>>, zeros: bool = true }
}

/// The position of the last key that equals each element, or else the number of keys.
fn positions(b: &mut Builder, x: &Array, keys: Tensor) -> Result<Array> {
    let count = keys.len();
    let mut order = (0..count as i64).collect_vec();
    if let Some(keys) = keys.to_i64s() {
        order.sort_by_key(|&at| keys[at as usize]);
    } else {
        let keys = keys.to_f64s().ok_or(FormulaError::Incomputable(keys.dtype()))?;
        let comparable = |at: i64| if keys[at as usize].is_nan() { f64::NAN.abs() } else { keys[at as usize] + 0.0 };
        order.sort_by(|&a, &b| comparable(a).total_cmp(&comparable(b)));
    }
    order.push(count as i64);
    let (order, keys) = (b.constant(Tensor::vector(&order)), b.constant(keys.reshaped(vec![count])?));
    let keys = b.cast(&keys, x.dtype())?;
    let sorted = take(b, &keys, 0, &count.into(), |rank| order.at(&[rank]))?;
    let [found] =
        routine(b, "find", [x, &sorted, &order], [int64s(x.shape())], |f, [data, sorted, order], [found]| {
            f.each_shared(x.shape().count(), 32, |at| {
                found.set(at, order.get(position_of(f, sorted, count, data.get(at))))
            });
        })?;
    Ok(found)
}

/// The one of three forms in which the list called `what` is given.
fn list(integers: &Option<Vec<i64>>, floats: &Option<Vec<f32>>, tensor: &Option<Tensor>, what: &str) -> Result<Tensor> {
    let given = [integers.as_deref().map(Tensor::vector), floats.as_deref().map(Tensor::vector), tensor.clone()];
    let list =
        given.into_iter().flatten().exactly_one().map_err(|_| invalid!("it needs exactly one list of {what}"))?;
    if !list.dtype().is_computable() {
        return Err(FormulaError::Incomputable(list.dtype()).into());
    }
    Ok(list.reshaped(vec![list.len()])?)
}

impl Expand for LabelEncoder {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        let keys = list(&self.keys_int64s, &self.keys_floats, &self.keys_tensor, "keys")?;
        let values = list(&self.values_int64s, &self.values_floats, &self.values_tensor, "values")?;
        ensure!(keys.len() == values.len(), "there are {} keys and {} values", keys.len(), values.len());
        ensure!(keys.dtype() == x.dtype(), "the keys are {}, but the input is {}", keys.dtype(), x.dtype());
        let default = b.constant(match &self.default_tensor {
            Some(tensor) => tensor.reshaped(vec![1])?,
            None if values.dtype().is_float() => Tensor::vector(&[self.default_float]),
            None => Tensor::vector(&[self.default_int64]),
        });
        let (default, values) = (b.cast(&default, values.dtype())?, b.constant(values));
        let table = b.concat(&[values, default], 0)?;
        let found = positions(b, &x, keys)?;
        Ok(b.map([&found], |[found]| Expr::lookup(found, &table.shape()[0], |at| table.at(&[at])))?.into())
    }
}

impl Expand for OneHotEncoder {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let categories = self.cats_int64s.as_ref().ok_or_else(|| invalid!("it needs integer categories"))?;
        let x = b.cast(&call.input(0)?, DType::I64)?;
        let found = positions(b, &x, Tensor::vector(categories))?;
        let allowed = Dim::from(categories.len() + usize::from(self.zeros));
        let marks = b.compute([&x.shape()[..], &[categories.len().into()]].concat(), |i| {
            let (element, column) = i.split_at(x.rank());
            Expr::lookup(found.at(element), &allowed, |at| Expr::index(at - &column[0]).equals(0).cast(DType::F32))
        });
        Ok(marks?.into())
    }
}

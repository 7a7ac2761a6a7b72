//! Expressions whose parts are shared.

use kiln_graph::{Array, Expr};
use kiln_tensor::{DType, TensorType};

/// An element of the array `id`, squared so often that it would have 2^100 parts as a tree.
fn power(id: usize) -> Expr {
    let element = Array::new(id, TensorType::new(DType::F32, [])).at(&[]);
    (0..100).fold(element, |x, _| &x * &x)
}

#[test]
fn copies_are_equal_and_count_once() {
    assert!(power(0) == power(0) && power(0) != power(1));
    assert_eq!((power(0) + power(0)).parts().len(), 102);
    assert_eq!((power(0) + power(1)).parts().len(), 203);
}

#[test]
fn a_search_reaches_every_part_without_following_every_path() {
    let mut arrays = Vec::new();
    (power(1) + power(0)).for_each(|part| arrays.extend(part.as_load().map(|(array, _)| array.id())));
    arrays.dedup();
    assert_eq!(arrays, [1, 0]);
}

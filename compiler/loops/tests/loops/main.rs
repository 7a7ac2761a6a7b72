//! Tests of the loop IR through its public interface.

mod interp;
mod math;
mod narrow;
mod text;

use bytemuck::Pod;
use kiln_loops::interp::Machine;
use kiln_loops::{Builder, Linkage, Scalar, Val};

/// Interprets a lane-wise function of two values on each pair of elements.
fn map<T: Pod, R: Pod>(scalar: Scalar, xs: &[T], ys: &[T], f: impl for<'b> Fn(Val<'b>, Val<'b>) -> Val<'b>) -> Vec<R> {
    const LANES: usize = 64;
    let function = Builder::function("map", Linkage::Kernel, |b| {
        let [xs_at, ys_at, out] = [(); 3].map(|()| b.param(Scalar::Ptr));
        b.for_range(0, xs.len(), LANES, |i| {
            let mask = Some(b.lanes_below(LANES, b.index(xs.len()) - i));
            let [x, y] = [xs_at, ys_at].map(|at| at.element(scalar, i).load_masked(scalar.x(LANES), mask));
            let result = f(x, y);
            out.element(result.scalar(), i).store_masked(result, mask);
        });
        None
    });
    let mut machine = Machine::from_functions(&[function]).unwrap();
    let [xs_at, ys_at] = [xs, ys].map(|values| machine.allocate(bytemuck::cast_slice(values)));
    let size = xs.len() * size_of::<R>();
    let out = machine.allocate_zeroed(size).unwrap();
    machine.call("map", &[xs_at, ys_at, out]).unwrap();
    bytemuck::cast_slice(machine.read(out, size).unwrap()).to_vec()
}

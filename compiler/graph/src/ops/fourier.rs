//! Discrete Fourier transforms: a matrix product if short, and otherwise radix 2, through Bluestein's chirp if need be.

use std::f64::consts::TAU;
use std::ops::Mul;

use super::prelude::*;
use super::routines::routine;
use super::sort::move_axis;

operators! {
    /// The Fourier transform along an axis. The last axis holds a real part and perhaps an imaginary one.
    Dft { inverse: bool = false, onesided: bool = false, axis: Option<i64> }
    /// The Fourier transforms of overlapping frames of a signal.
    Stft { onesided: bool = true }
}

/// The most entries in the matrix of a transform that is done as a product.
const MAX_MATRIX: usize = 1 << 19;

struct Complex(Expr, Expr);

impl Complex {
    /// The point `steps / whole` of a turn around the unit circle.
    fn turn(steps: Expr, whole: &Dim) -> Complex {
        let angle = (steps % Expr::index(whole)).cast(DType::F64) / number(whole, DType::F64) * TAU;
        Complex(angle.cos(), angle.sin())
    }

    /// The number of an array at an index whose last entry is ignored, as `double`.
    fn at(array: &Array, index: &[Dim]) -> Complex {
        let last = index.len() - 1;
        let part = |part: i64| array.at(&replaced(index, last, part)).cast(DType::F64);
        Complex(part(0), if array.shape()[last] == 1 { Expr::int(DType::F64, 0) } else { part(1) })
    }

    fn conjugate(self) -> Complex {
        Complex(self.0, -self.1)
    }

    /// The part that the last entry of an index names.
    fn part(self, index: &[Dim]) -> Expr {
        Expr::index(&index[index.len() - 1]).equals(0).select(self.0, self.1)
    }
}

impl Mul for Complex {
    type Output = Complex;

    fn mul(self, other: Complex) -> Complex {
        Complex(&self.0 * &other.0 - &self.1 * &other.1, self.0 * other.1 + self.1 * other.0)
    }
}

/// The unscaled transform of `double[.., length, 2]`, where the length is a power of two.
fn radix_two(b: &mut Builder, x: &Array, sign: i64) -> Result<Array> {
    let (rows, length) = (x.shape()[..x.rank() - 2].iter().product::<Dim>(), &x.shape()[x.rank() - 2]);
    let root = |i: &[Dim]| Complex::turn(Expr::index(&i[0] * sign), length).part(i);
    let roots = b.compute([length.div_floor(2), 2.into()], root)?;
    let [spectrum] = routine(b, "fourier", [x, &roots], [x.ty().clone()], |f, [x, roots], [spectrum]| {
        let (reversed, cost, length) = (f.scratch(DType::I64, length), length * 64, f.size(length));
        reversed.set(0, 0);
        f.code().for_range(1, length, 1, |at| reversed.set(at, reversed.get(at / 2) / 2 + at % 2 * (length / 2)));
        f.each_shared(rows, cost, |row| {
            let (x, y) = (x.skip(row * length * 2), spectrum.skip(row * length * 2));
            f.each(length, |at| y.set(at * 2, x.get_lanes(reversed.get(at) * 2, 2, None)));
            f.code().repeat(&[f.size(1)], |carried| {
                let half = carried[0];
                let blocks = length / (half * 2);
                f.each(blocks, |block| {
                    f.each(half, |k| {
                        let (even, root) = (y.skip((block * half * 2 + k) * 2), roots.skip(k * blocks * 2));
                        let odd = even.skip(half * 2);
                        let [re, im, cos, sin] = [odd.get(0), odd.get(1), root.get(0), root.get(1)];
                        for (part, turned) in [(0, re * cos - im * sin), (1, re * sin + im * cos)] {
                            let kept = even.get(part);
                            even.set(part, kept + turned);
                            odd.set(part, kept - turned);
                        }
                    });
                });
                ((half * 2).lt(length), vec![half * 2])
            });
        });
    })?;
    Ok(spectrum)
}

/// A transform along the last axis but one.
struct Transform {
    length: Dim,
    inverse: bool,
    /// The number of results, from the first, that are kept.
    bins: Dim,
    /// 1 to keep only their real parts, and otherwise 2.
    parts: i64,
}

impl Transform {
    fn forward(length: Dim, onesided: bool) -> Transform {
        let bins = if onesided { length.div_floor(2) + 1 } else { length.clone() };
        Transform { length, inverse: false, bins, parts: 2 }
    }

    fn sign(&self) -> i64 {
        if self.inverse { 1 } else { -1 }
    }

    fn scaled(&self, x: Expr) -> Expr {
        if self.inverse { x / number(&self.length, DType::F64) } else { x }
    }

    /// The transform of `x`, which has its length.
    fn apply(&self, b: &mut Builder, x: &Array, dtype: DType) -> Result<Array> {
        b.require_at_most(1, &self.length, "the transform is empty")?;
        let (rows, signal) = x.shape().split_at(x.rank() - 2);
        let kept = [self.bins.clone(), self.parts.into()];
        let entries = signal.iter().chain(&kept).try_fold(1usize, |count, size| count.checked_mul(size.as_usize()?));
        if entries.is_some_and(|entries| entries <= MAX_MATRIX) {
            let spectrum = self.by_product(b, x, &kept)?;
            return b.cast(&spectrum, dtype);
        }
        let spectrum = if self.length.as_usize().is_some_and(usize::is_power_of_two) {
            let complex = b.compute(replaced(x.shape(), x.rank() - 1, 2), |i| Complex::at(x, i).part(i))?;
            radix_two(b, &complex, self.sign())?
        } else {
            self.by_chirp(b, x)?
        };
        b.compute([rows, &kept].concat(), |i| self.scaled(spectrum.at(i)).cast(dtype))
    }

    fn by_product(&self, b: &mut Builder, x: &Array, kept: &[Dim]) -> Result<Array> {
        let (rows, signal) = x.shape().split_at(x.rank() - 2);
        let matrix = b.compute([signal, kept].concat(), |i| {
            let unit = Complex(number(Dim::ONE - &i[1], DType::F64), number(&i[1], DType::F64));
            let turned = unit * Complex::turn(Expr::index(&i[0] * &i[2] * self.sign()), &self.length);
            self.scaled(turned.part(i)).cast(x.dtype())
        })?;
        let [count, depth, width] = [rows, signal, kept].map(|sizes| sizes.iter().product::<Dim>());
        let left = b.reshape(x, [count.clone(), depth.clone()])?;
        let right = b.reshape(&matrix, [depth.clone(), width.clone()])?;
        let product = b.compute([count, width], |i| {
            Expr::sum(&[depth], |k| left.at(&replaced(i, 1, &k[0])) * right.at(&replaced(i, 0, &k[0])))
        })?;
        b.reshape(&product, [rows, kept].concat())
    }

    /// The unscaled transform as a circular convolution whose length is a power of two.
    fn by_chirp(&self, b: &mut Builder, x: &Array) -> Result<Array> {
        let (length, axis) = (&self.length, x.rank() - 2);
        let too_short = |bit: &[Dim]| (Expr::index(1) << Expr::index(&bit[0])).lt(Expr::index(length * 2 - 1));
        let bits = Expr::sum(&[(Dim::LIMIT.ilog2() as i64).into()], |bit| too_short(bit).cast(DType::I64));
        let period = b.size(&(Expr::index(1) << bits))?;
        b.require_at_most(length * 2 - 1, &period, "the transform is too long")?;
        let chirp = |at: &Dim| Complex::turn(Expr::index(at) * Expr::index(at * self.sign()), &(length * 2));
        let chirps = b.compute([length.clone(), 2.into()], |i| chirp(&i[0]).part(i))?;
        let zero = Expr::int(DType::F64, 0);

        let signal = b.compute([&x.shape()[..axis], &[period.clone(), 2.into()]].concat(), |i| {
            let element = Complex::at(x, i) * Complex::at(&chirps, &i[axis..]);
            Expr::guard([length - 1 - &i[axis]], element.part(i), zero.clone())
        })?;
        let response = b.compute([period.clone(), 2.into()], |i| {
            let distance = i[0].minimum(&period - &i[0]);
            Expr::guard([length - 1 - &distance], chirp(&distance).conjugate().part(i), zero)
        })?;
        let (signal, response) = (radix_two(b, &signal, -1)?, radix_two(b, &response, -1)?);
        let product = |i: &[Dim]| (Complex::at(&signal, i) * Complex::at(&response, &i[axis..])).part(i);
        let product = b.compute(signal.shape(), product)?;
        let convolved = radix_two(b, &product, 1)?;
        b.compute(replaced(signal.shape(), axis, length), |i| {
            (Complex::at(&convolved, i) * Complex::at(&chirps, &i[axis..])).part(i) / number(&period, DType::F64)
        })
    }
}

/// The number of parts of each element of a signal with at least one other axis.
fn parts(b: &Builder, x: &Array) -> Result<i64> {
    ensure!(x.dtype().is_float() && x.rank() >= 2, "{} is not a signal", x.ty());
    let parts = x.shape()[x.rank() - 1].as_i64().ok_or_else(|| b.needs_constant(x, "the size of the last axis"))?;
    ensure!(matches!(parts, 1 | 2), "the last axis must have size 1 or 2, not {parts}");
    Ok(parts)
}

/// The size that an optional operand of one element gives.
fn optional_size(b: &mut Builder, call: &Call, position: usize, what: &str) -> Result<Option<Dim>> {
    call.optional(position)?.map(|operand| only_size(b, &operand, what)).transpose()
}

impl Expand for Dft {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let x = call.input(0)?;
        parts(b, &x)?;
        let given = if call.opset < 20 {
            self.axis.unwrap_or(1)
        } else {
            ensure!(self.axis.is_none(), "from opset 20 the axis is an input");
            call.optional(2)?.map_or(Ok(-2), |axis| b.int(&axis, "the axis"))?
        };
        let (axis, last) = (axis(given, x.rank())?, x.rank() - 2);
        ensure!(axis <= last, "the last axis cannot be transformed");
        let (size, mirrored) = (&x.shape()[axis], self.inverse && self.onesided);
        let length = optional_size(b, call, 1, "dft_length")?;
        let length = length.unwrap_or_else(|| if mirrored { (size - 1) * 2 } else { size.clone() });

        let rows = move_axis(b, &x, axis, last)?;
        let signal = b.compute(replaced(rows.shape(), last, &length), |i| {
            let element = |at: Dim| {
                let inside = size - 1 - &at;
                widened(Expr::guard([inside], rows.at(&replaced(i, last, at)), Expr::int(x.dtype(), 0)))
            };
            if !mirrored {
                return element(i[last].clone());
            }
            // The spectrum of a real signal goes on as its own conjugate, backwards.
            let conjugate = element(&length - &i[last]) * number(Dim::ONE - &i[last + 1] * 2, widened_type(x.dtype()));
            Expr::guard([length.div_floor(2) - &i[last]], element(i[last].clone()), conjugate)
        })?;
        let transform = if self.inverse {
            Transform { bins: length.clone(), length, inverse: true, parts: if mirrored { 1 } else { 2 } }
        } else {
            Transform::forward(length, self.onesided)
        };
        let spectrum = transform.apply(b, &signal, x.dtype())?;
        Ok(move_axis(b, &spectrum, last, axis)?.into())
    }
}

impl Expand for Stft {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let ([x, step], window) = (call.inputs()?, call.optional(2)?);
        // Exporters leave out the last axis of a real signal.
        let x = if x.rank() == 2 { b.reshape(&x, spliced(x.shape(), 2..2, &[Dim::ONE]))? } else { x };
        let [batch, samples, _] = &x.shape()[..] else { return Err(invalid!("{} must have 3 axes", x.ty())) };
        let (parts, step) = (parts(b, &x)?, only_size(b, &step, "frame_step")?);
        let length = optional_size(b, call, 3, "frame_length")?;
        let length = length.unwrap_or_else(|| window.as_ref().map_or(samples.clone(), |window| window.shape().count()));
        window.iter().try_for_each(|window| b.require_shape(window, std::slice::from_ref(&length), "the window"))?;
        b.require_at_most(1, &step, "frame_step is 0")?;
        b.require_at_most(&length, samples, "the signal is shorter than a frame")?;
        let count = (samples - &length).div_floor(&step) + 1;
        let frames = b.compute([batch.clone(), count, length.clone(), parts.into()], |i| {
            let sample = widened(x.at(&spliced(i, 1..3, &[&i[1] * &step + &i[2]])));
            window.iter().fold(sample, |sample, window| sample * widened(window.at(&i[2..3])))
        })?;
        Ok(Transform::forward(length, self.onesided).apply(b, &frames, x.dtype())?.into())
    }
}

//! The one printer of values, for text, pictures and errors alike.
//!
//! Lists print as `[a, b]`, maps as `{"k": v}` and shapes as `[1, 3, 224]`, nested to any depth. A type joins in by
//! implementing [`Repr`]:
//!
//! ```
//! use std::collections::BTreeMap;
//! use std::fmt;
//!
//! use kiln_tensor::{Printer, Repr, repr};
//!
//! struct Tile(Vec<usize>);
//!
//! impl Repr for Tile {
//!     fn repr(&self, printer: &mut Printer) -> fmt::Result {
//!         write!(printer, "tile")?;
//!         printer.list(&self.0)
//!     }
//! }
//!
//! let tiles = BTreeMap::from([("conv", [Tile(vec![6, 64]), Tile(vec![1, 2, 3, 4])])]);
//! assert_eq!(repr(&tiles).to_string(), r#"{"conv": [tile[6, 64], tile[1, 2, 3, 4]]}"#);
//! assert_eq!(repr(&tiles).abridged(2).to_string(), r#"{"conv": [tile[6, 64], tile[1, 2, … 2 more]]}"#);
//! ```

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use indexmap::IndexMap;

use crate::{DType, Datum, Dim, Shape, Symbol, Tensor, TensorType};

/// A value that [`repr`] can print.
pub trait Repr {
    /// Prints it. What it holds should go through the printer's methods, so that the caller's style reaches that too.
    fn repr(&self, printer: &mut Printer) -> fmt::Result;
}

/// A value that displays as the printer writes it.
pub fn repr<T: Repr>(value: T) -> Printed<T> {
    Printed { value, style: Style { most_items: usize::MAX, quote: |text, f| write!(f, "{text:?}") } }
}

/// What [`repr`] gives.
#[derive(Clone, Copy)]
pub struct Printed<T> {
    value: T,
    style: Style,
}

#[derive(Clone, Copy)]
struct Style {
    most_items: usize,
    quote: fn(&str, &mut Formatter) -> fmt::Result,
}

impl<T> Printed<T> {
    /// Shows at most this many items of each list, map and tensor, and the number of the rest. Shapes stay whole.
    pub fn abridged(self, most_items: usize) -> Printed<T> {
        Printed { style: Style { most_items, ..self.style }, ..self }
    }

    /// Writes strings with `quote`, for a format whose escapes are not Rust's.
    pub fn quoting(self, quote: fn(&str, &mut Formatter) -> fmt::Result) -> Printed<T> {
        Printed { style: Style { quote, ..self.style }, ..self }
    }
}

impl<T: Repr> Display for Printed<T> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        self.value.repr(&mut Printer { out, style: self.style })
    }
}

/// Where a [`Repr`] prints to. It takes `write!` too.
pub struct Printer<'p, 'f> {
    out: &'p mut Formatter<'f>,
    style: Style,
}

impl Printer<'_, '_> {
    /// Prints text as it is.
    pub fn write_fmt(&mut self, text: fmt::Arguments) -> fmt::Result {
        self.out.write_fmt(text)
    }

    /// Prints `[a, b]`.
    pub fn list(&mut self, items: impl IntoIterator<Item: Repr, IntoIter: ExactSizeIterator>) -> fmt::Result {
        let items = items.into_iter();
        self.enclose(['[', ']'], items.len(), items, |printer, item| item.repr(printer))
    }

    /// Prints `{"k": v}`, in the order given.
    pub fn map<K: Repr, V: Repr>(
        &mut self,
        entries: impl IntoIterator<Item = (K, V), IntoIter: ExactSizeIterator>,
    ) -> fmt::Result {
        let entries = entries.into_iter();
        self.enclose(['{', '}'], entries.len(), entries, |printer, (key, value)| {
            key.repr(printer)?;
            write!(printer, ": ")?;
            value.repr(printer)
        })
    }

    /// Prints the first of `count` items between brackets.
    fn enclose<T>(
        &mut self,
        [open, close]: [char; 2],
        count: usize,
        items: impl IntoIterator<Item = T>,
        print: impl Fn(&mut Self, T) -> fmt::Result,
    ) -> fmt::Result {
        let separator = |position: usize| if position == 0 { "" } else { ", " };
        let shown = count.min(self.style.most_items);
        write!(self, "{open}")?;
        for (position, item) in items.into_iter().take(shown).enumerate() {
            self.out.write_str(separator(position))?;
            print(self, item)?;
        }
        if shown < count {
            write!(self, "{}… {} more", separator(shown), count - shown)?;
        }
        write!(self, "{close}")
    }

    /// Prints ` = [a, b]` after a tensor's type, unless its elements are of a kind that cannot be read as `T`.
    fn elements<T: Repr>(&mut self, count: usize, first: Option<impl IntoIterator<Item = T>>) -> fmt::Result {
        let Some(first) = first else { return Ok(()) };
        write!(self, " = ")?;
        self.enclose(['[', ']'], count, first, |printer, element| element.repr(printer))
    }
}

macro_rules! formatted {
    ($format:literal: $($type:ty),*) => {$(
        impl Repr for $type {
            fn repr(&self, printer: &mut Printer) -> fmt::Result {
                write!(printer, $format, self)
            }
        }
    )*};
}

formatted!("{}": bool, i8, i16, i32, i64, u8, u16, u32, u64, usize, DType, Dim, Symbol, Shape, TensorType);
// The shortest text that reads back as the same float, and never as an integer.
formatted!("{:?}": f32, f64);

macro_rules! dereferenced {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<$($generics)*> Repr for $type {
            fn repr(&self, printer: &mut Printer) -> fmt::Result {
                (**self).repr(printer)
            }
        }
    )*};
}

dereferenced! {
    [] String;
    [] Cow<'_, str>;
    [T: Repr] Vec<T>;
    [T: Repr + ?Sized] &T;
    [T: Repr + ?Sized] Box<T>;
    [T: Repr + ?Sized] Arc<T>;
}

impl Repr for str {
    fn repr(&self, printer: &mut Printer) -> fmt::Result {
        (printer.style.quote)(self, printer.out)
    }
}

impl<T: Repr> Repr for [T] {
    fn repr(&self, printer: &mut Printer) -> fmt::Result {
        printer.list(self)
    }
}

impl<T: Repr, const N: usize> Repr for [T; N] {
    fn repr(&self, printer: &mut Printer) -> fmt::Result {
        printer.list(self)
    }
}

impl<K: Repr, V: Repr, S> Repr for IndexMap<K, V, S> {
    fn repr(&self, printer: &mut Printer) -> fmt::Result {
        printer.map(self)
    }
}

impl<K: Repr, V: Repr> Repr for BTreeMap<K, V> {
    fn repr(&self, printer: &mut Printer) -> fmt::Result {
        printer.map(self)
    }
}

impl<T: Repr> Repr for Option<T> {
    fn repr(&self, printer: &mut Printer) -> fmt::Result {
        match self {
            Some(value) => value.repr(printer),
            None => write!(printer, "none"),
        }
    }
}

/// `float[2, 1] = [0.5, 2.0]`. Complex numbers and floats narrower than 16 bits show their type alone.
impl Repr for Tensor {
    fn repr(&self, printer: &mut Printer) -> fmt::Result {
        let (dtype, count) = (self.dtype(), self.len());
        self.ty().repr(printer)?;
        if let Some(strings) = self.to_strings() {
            return printer.elements(count, Some(strings.into_iter().map(String::from_utf8_lossy)));
        }
        // The rest of a weight may never have been paged in.
        let shown = count.min(printer.style.most_items);
        let first = Tensor::from_bytes(dtype, vec![shown], self.bytes().slice(..shown * dtype.size()));
        let first = first.map_err(|_| fmt::Error)?;
        match dtype {
            DType::F64 => printer.elements(count, first.to_f64s()),
            DType::U64 => printer.elements(count, first.elements::<u64>().as_deref()),
            _ if dtype.is_float() => {
                printer.elements(count, first.to_f64s().map(|floats| floats.into_iter().map(|float| float as f32)))
            }
            _ => printer.elements(count, first.to_i64s()),
        }
    }
}

impl Repr for Datum {
    fn repr(&self, printer: &mut Printer) -> fmt::Result {
        match self {
            Datum::Tensor(tensor) => tensor.repr(printer),
            Datum::Sequence(items) => items.repr(printer),
            Datum::Optional(item) => item.repr(printer),
        }
    }
}

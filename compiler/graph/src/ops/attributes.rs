//! Reading attributes into typed structs.

use kiln_tensor::{DType, Tensor, repr};

use crate::expand::{OpError, Result};
use crate::{Attribute, Graph, OnnxOp, Type};

/// How much of a list an error shows.
const ITEMS_SHOWN: usize = 8;

/// The attributes of a node, and which of them have been read.
pub struct Attributes<'op> {
    op: &'op OnnxOp,
    read: Vec<bool>,
}

impl<'op> Attributes<'op> {
    /// Reads a struct that must account for every attribute of the node.
    pub fn parse<T: Field>(op: &'op OnnxOp) -> Result<T> {
        Attributes::read_all(op, |attributes| attributes.required(""))
    }

    /// Calls `read`, which must ask for every attribute of the node.
    pub(crate) fn read_all<T>(op: &'op OnnxOp, read: impl FnOnce(&mut Attributes) -> Result<T>) -> Result<T> {
        let mut attributes = Attributes { op, read: vec![false; op.attributes.len()] };
        let parsed = read(&mut attributes)?;
        let unread = op.attributes.keys().zip(attributes.read).find(|(_, read)| !read);
        unread.map_or(Ok(parsed), |(name, _)| Err(OpError::UnreadAttribute(name.clone())))
    }

    /// An attribute, unless the node leaves it out.
    pub fn optional<T: Field>(&mut self, name: &'static str) -> Result<Option<T>> {
        T::read(self, name)
    }

    /// An attribute that the node must have.
    pub fn required<T: Field>(&mut self, name: &'static str) -> Result<T> {
        T::read(self, name)?.ok_or(OpError::MissingAttribute(name))
    }

    /// An attribute, if it is present, for which `convert` must answer.
    pub(crate) fn convert<T>(
        &mut self,
        name: &'static str,
        expected: &str,
        convert: impl FnOnce(&Attribute) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some((position, _, attribute)) = self.op.attributes.get_full(name) else { return Ok(None) };
        self.read[position] = true;
        if let Attribute::Omitted(_) = attribute {
            return Err(OpError::OmittedAttribute(name));
        }
        let found = || repr(attribute).abridged(ITEMS_SHOWN).to_string();
        convert(attribute).map(Some).ok_or_else(|| OpError::BadAttribute {
            name,
            expected: expected.into(),
            found: found(),
        })
    }
}

/// What an attribute can be read as.
pub trait Field: Sized {
    /// Reads the field called `name`, unless it is absent.
    fn read(attributes: &mut Attributes, name: &'static str) -> Result<Option<Self>>;
}

impl<T: Field> Field for Option<T> {
    fn read(attributes: &mut Attributes, name: &'static str) -> Result<Option<Self>> {
        T::read(attributes, name).map(Some)
    }
}

macro_rules! fields {
    ($($type:ty, $expected:literal, $variant:ident($value:ident) => $converted:expr;)*) => {$(
        impl Field for $type {
            fn read(attributes: &mut Attributes, name: &'static str) -> Result<Option<Self>> {
                attributes.convert(name, $expected, |attribute| match attribute {
                    Attribute::$variant($value) => $converted,
                    _ => None,
                })
            }
        }
    )*};
}

fields! {
    i64, "an integer", Int(value) => Some(*value);
    bool, "an integer", Int(value) => Some(*value != 0);
    DType, "the code of an element type", Int(code) => DType::from_code(*code);
    f32, "a float", Float(value) => Some(*value);
    String, "a string", String(bytes) => String::from_utf8(bytes.clone()).ok();
    Tensor, "a tensor", Tensor(tensor) => Some(tensor.clone());
    Graph, "a graph", Graph(graph) => Some((**graph).clone());
    Type, "a type", Type(ty) => Some(ty.clone());
    Vec<i64>, "a list of integers", Ints(values) => Some(values.clone());
    Vec<f32>, "a list of floats", Floats(values) => Some(values.clone());
    Vec<String>, "a list of strings", Strings(all) => all.iter().map(|s| String::from_utf8(s.clone()).ok()).collect();
}

/// Declares operators as structs of their attributes: `Gemm { alpha: f32 = 1.0, trans_a as "transA": bool = false }`.
///
/// A field without a default is required, unless it is an `Option`. One whose type is itself such a struct stands for
/// all of that struct's attributes.
macro_rules! operators {
    ($($(#[$doc:meta])* $name:ident { $($field:ident $(as $onnx:literal)?: $type:ty $(= $default:expr)?),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $name {
            $(
                #[doc = concat!("The attribute `", $crate::ops::attributes::onnx_name!($field $($onnx)?), "`.")]
                pub $field: $type,
            )*
        }

        impl $crate::ops::attributes::Field for $name {
            #[allow(unused_variables)]
            fn read(
                attributes: &mut $crate::ops::attributes::Attributes,
                _: &'static str,
            ) -> $crate::expand::Result<Option<Self>> {
                Ok(Some($name {$(
                    $field: $crate::ops::attributes::operators!(
                        @read attributes, $crate::ops::attributes::onnx_name!($field $($onnx)?) $(, $default)?
                    ),
                )*}))
            }
        }
    )*};
    (@read $attributes:ident, $name:expr) => { $attributes.required($name)? };
    (@read $attributes:ident, $name:expr, $default:expr) => {
        $crate::ops::attributes::Field::read($attributes, $name)?.unwrap_or_else(|| $default)
    };
}

/// Declares enums for attributes that are one of a few strings: `Direction { Left = "LEFT", Right = "RIGHT" }`.
macro_rules! choices {
    ($($(#[$doc:meta])* $name:ident { $($variant:ident = $($text:literal)|+),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $(#[doc = concat!($("`", $text, "` "),+)] $variant,)*
        }

        impl $crate::ops::attributes::Field for $name {
            fn read(
                attributes: &mut $crate::ops::attributes::Attributes,
                name: &'static str,
            ) -> $crate::expand::Result<Option<Self>> {
                let expected = concat!("one of", $($(" \"", $text, "\"",)+)*);
                attributes.convert(name, expected, |attribute| match attribute {
                    $($crate::Attribute::String(text) if $(text == $text.as_bytes())||+ => Some($name::$variant),)*
                    _ => None,
                })
            }
        }
    )*};
}

/// The name in ONNX: the literal if there is one, and otherwise the identifier.
macro_rules! onnx_name {
    ($name:ident) => {
        stringify!($name)
    };
    ($name:ident $onnx:literal) => {
        $onnx
    };
}

pub(crate) use {choices, onnx_name, operators};

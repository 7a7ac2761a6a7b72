//! The attributes of a node, which are values as Python prints them.

use std::collections::BTreeMap;

use crate::{Place, Result, TvmError};

/// A type that an attribute can be read as.
pub trait Literal: Sized {
    /// What the text must be, for messages.
    const EXPECTED: &str;

    fn parse(text: &str) -> Option<Self>;
}

macro_rules! literals {
    ($($ty:ty, $expected:literal, |$text:ident| $parse:expr;)*) => {
        $(impl Literal for $ty {
            const EXPECTED: &str = $expected;

            fn parse($text: &str) -> Option<Self> {
                $parse
            }
        })*
    };
}

// Integers have 32 bits, as in NNVM, so sums of them cannot overflow. Python 2 ends some in `L`.
literals! {
    String, "text", |text| Some(text.into());
    f64, "a number", |text| text.parse().ok();
    i64, "an integer", |text| text.strip_suffix('L').unwrap_or(text).parse::<i32>().ok().map(i64::from);
    bool, "true, false, 0 or 1", |text| match &*text.to_ascii_lowercase() {
        "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => None,
    };
    Vec<i64>, "integers", |text| {
        let items = text.split([',', '(', ')', '[', ']']).map(str::trim);
        items.filter(|item| !item.is_empty() && text != "None").map(i64::parse).collect()
    };
}

/// The attributes of a node that have not been read yet.
#[derive(Clone, Debug)]
pub struct Attributes {
    pub place: Place,
    pub unread: BTreeMap<String, String>,
}

impl Attributes {
    pub fn optional<T: Literal>(&mut self, name: &'static str) -> Result<Option<T>> {
        let parse = |text: String| T::parse(text.trim()).ok_or_else(|| self.bad(name, T::EXPECTED, text));
        let value = self.unread.get(name).cloned().map(parse).transpose();
        self.unread.remove(name);
        value
    }

    pub fn required<T: Literal>(&mut self, name: &'static str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| TvmError::MissingAttribute { place: self.place.clone(), name })
    }

    pub fn bad(&self, name: &'static str, expected: &'static str, value: String) -> TvmError {
        TvmError::BadAttribute { place: self.place.clone(), name, expected, value }
    }
}

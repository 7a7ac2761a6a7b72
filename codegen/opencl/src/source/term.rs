//! Expressions and types of OpenCL C.

use std::fmt::{self, Display, Formatter};

use kiln_loops::{Scalar, Type};

/// The most lanes of a vector type.
const MOST_LANES: usize = 16;

/// An expression. It displays as the operand of any operator but a postfix one.
#[derive(Clone, PartialEq)]
pub struct Term {
    text: String,
    form: Form,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// A name, a number or a component, which costs nothing to repeat.
    Simple,
    /// A call or a cast.
    Applied,
    Infix,
    /// Arithmetic in an unsigned type, whose value is of this signed one. Signed overflow is undefined in C.
    Wrapping(Scalar),
}

impl Term {
    pub fn simple(text: impl Into<String>) -> Term {
        Term { text: text.into(), form: Form::Simple }
    }

    /// Text with an operator at its top.
    pub fn infix(text: String) -> Term {
        Term { text, form: Form::Infix }
    }

    pub fn call<'t>(function: impl Display, args: impl IntoIterator<Item = &'t Term>) -> Term {
        let args: Vec<String> = args.into_iter().map(Term::bare).collect();
        Term { text: format!("{function}({})", args.join(", ")), form: Form::Applied }
    }

    /// A constant with these bits in every lane.
    pub fn literal(ty: Type, bits: u64) -> Term {
        let (single, double, signed) = (f32::from_bits(bits as u32), f64::from_bits(bits), bits as i64);
        let text = match ty.scalar {
            Scalar::Bool if ty.lanes > 1 => (-signed).to_string(),
            Scalar::Bool => (bits != 0).to_string(),
            Scalar::F32 if single.is_finite() => format!("{single:?}f"),
            Scalar::F64 if double.is_finite() => format!("{double:?}"),
            Scalar::F32 => format!("as_float({bits:#x}u)"),
            Scalar::F64 => format!("as_double({bits:#x}UL)"),
            Scalar::I32 if signed == i64::from(i32::MIN) => "INT_MIN".into(),
            Scalar::I64 if signed == i64::MIN => "LONG_MIN".into(),
            Scalar::I32 => signed.to_string(),
            Scalar::I64 => format!("{signed}L"),
            Scalar::U32 => format!("{bits}u"),
            Scalar::U64 | Scalar::Ptr => format!("{bits}UL"),
            narrow => format!("({}){signed}", name(narrow.into())),
        };
        let number = if text.starts_with('-') { Term::infix(text) } else { Term::simple(text) };
        if ty.lanes == 1 { number } else { Term::vector(ty, [&number]) }
    }

    /// A vector of these lanes, or of one scalar in every lane.
    pub fn vector<'t>(ty: Type, lanes: impl IntoIterator<Item = &'t Term>) -> Term {
        Term::call(format_args!("({})", name(ty)), lanes)
    }

    /// `a operator b` in the unsigned type of the size of `ty`, which is an integer type.
    pub fn wrapping(ty: Type, a: &Term, operator: &str, b: &Term) -> Term {
        let unsigned = Scalar::integer(ty.scalar.size(), false).x(ty.lanes);
        if ty.size() < 4 && ty.lanes == 1 {
            Term::infix(format!("(uint){a} {operator} {b}")).cast(name(ty))
        } else if ty == unsigned {
            Term::infix(format!("{a} {operator} {b}"))
        } else if ty.lanes > 1 {
            Term::wrapping(unsigned, &a.reinterpret(unsigned), operator, &b.reinterpret(unsigned)).reinterpret(ty)
        } else {
            let left = a.unsigned().unwrap_or_else(|| a.cast(name(unsigned)));
            let text = format!("{left} {operator} {}", b.unsigned().as_ref().unwrap_or(b));
            Term { text, form: Form::Wrapping(ty.scalar) }
        }
    }

    /// A scalar or a pointer as another.
    pub fn cast(&self, to: impl Display) -> Term {
        Term { text: format!("({to}){self}"), form: Form::Applied }
    }

    /// The same values in another type.
    pub fn convert(&self, to: Type) -> Term {
        if to.lanes == 1 { self.cast(name(to)) } else { Term::call(format_args!("convert_{}", name(to)), [self]) }
    }

    /// The same bytes as another type.
    pub fn reinterpret(&self, to: Type) -> Term {
        Term::call(format_args!("as_{}", name(to)), [self])
    }

    /// Some components of a vector.
    pub fn swizzle(&self, lanes: impl IntoIterator<Item = usize>) -> Term {
        let digits: String = lanes.into_iter().map(|lane| format!("{lane:x}")).collect();
        Term::simple(if self.is_simple() { format!("{self}.s{digits}") } else { format!("({self}).s{digits}") })
    }

    /// The text where no operator binds to it.
    pub fn bare(&self) -> String {
        if self.form == Form::Infix { self.text.clone() } else { self.to_string() }
    }

    /// The text where it is assigned to a variable of its type.
    pub fn assigned(&self) -> &str {
        &self.text
    }

    pub fn is_simple(&self) -> bool {
        self.form == Form::Simple
    }

    fn unsigned(&self) -> Option<Term> {
        matches!(self.form, Form::Wrapping(_)).then(|| Term::infix(self.text.clone()))
    }
}

impl Display for Term {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self.form {
            Form::Simple | Form::Applied => f.write_str(&self.text),
            Form::Infix => write!(f, "({})", self.text),
            Form::Wrapping(scalar) => write!(f, "({})({})", name(scalar.into()), self.text),
        }
    }
}

/// The name of one of the [`pieces`] of a type. A vector of truths holds -1 and 0, as comparisons give them.
pub fn name(ty: Type) -> String {
    let scalar = match ty.scalar {
        Scalar::Bool if ty.lanes == 1 => "bool",
        Scalar::I8 => "char",
        Scalar::I16 => "short",
        Scalar::I32 | Scalar::Bool => "int",
        Scalar::I64 => "long",
        Scalar::U8 => "uchar",
        Scalar::U16 => "ushort",
        Scalar::U32 => "uint",
        Scalar::U64 | Scalar::Ptr => "ulong",
        Scalar::F32 => "float",
        Scalar::F64 => "double",
    };
    if ty.lanes == 1 { scalar.into() } else { format!("{scalar}{}", ty.lanes) }
}

/// The types of OpenCL C that hold a type between them, each with the number of its first lane.
pub fn pieces(ty: Type) -> impl Iterator<Item = (usize, Type)> {
    let piece = move |first: usize| {
        (first < ty.lanes).then(|| (first, ty.scalar.x(MOST_LANES.min(1 << (ty.lanes - first).ilog2()))))
    };
    std::iter::successors(piece(0), move |&(first, last)| piece(first + last.lanes))
}

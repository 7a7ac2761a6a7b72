//! Dims as text: `2*batch + div(i0, 4) - 1`. A variable is `i` and its id; a symbol that looks otherwise is quoted.

use std::fmt;

use itertools::Itertools;

use super::{Atom, Dim, Symbol, Var};

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (position, term) in self.terms().iter().enumerate() {
            f.write_str(match (position, term.coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            })?;
            if term.coefficient.unsigned_abs() != 1 {
                write!(f, "{}*", term.coefficient.unsigned_abs())?;
            }
            write!(f, "{}", term.factors.iter().format("*"))?;
        }
        match self.constant {
            constant if self.terms.is_none() => write!(f, "{constant}"),
            0 => Ok(()),
            constant => write!(f, " {} {}", if constant < 0 { '-' } else { '+' }, constant.unsigned_abs()),
        }
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let function = match self {
            Atom::Symbol(symbol) => return symbol.fmt(f),
            Atom::Var(var) => return var.fmt(f),
            Atom::Broadcast(_) => "broadcast",
            Atom::Min(..) => "min",
            Atom::Max(..) => "max",
            Atom::Div(..) => "div",
        };
        write!(f, "{function}({})", self.operands().iter().format(", "))
    }
}

impl fmt::Display for Var {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "i{}", self.id)
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = &*self.name;
        let is_identifier = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let looks_like_var = name.strip_prefix('i').is_some_and(|id| id.parse::<u64>().is_ok());
        if self.signed {
            f.write_str("~")?;
        }
        if is_identifier && !looks_like_var { f.write_str(name) } else { write!(f, "'{}'", name.replace('\'', "''")) }
    }
}

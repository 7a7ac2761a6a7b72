//! The parser that pest generates, its errors in plain words, and a way to walk its trees.

use std::str::FromStr;

use itertools::Itertools;
use pest::Parser as _;
use pest::error::{ErrorVariant, InputLocation};
use pest::iterators::Pairs;

use crate::error::Fault;

#[derive(pest_derive::Parser)]
#[grammar = "../tokens.pest"]
#[grammar = "../official.pest"]
#[grammar = "../formula.pest"]
#[grammar = "../loops.pest"]
#[grammar = "../onnx_std.pest"]
struct Parser;

pub(crate) type Pair<'t> = pest::iterators::Pair<'t, Rule>;
pub(crate) type Result<T, E = Fault> = std::result::Result<T, E>;

/// Parses a text by a rule. pest stops with an error before it would overflow the stack.
pub(crate) fn parse(rule: Rule, text: &str) -> Result<Parts<'_>> {
    parse_unit(rule, text, "text")
}

/// Parses one line by a rule.
pub(crate) fn parse_line(rule: Rule, line: &str) -> Result<Parts<'_>> {
    parse_unit(rule, line, "line")
}

fn parse_unit<'t>(rule: Rule, text: &'t str, unit: &str) -> Result<Parts<'t>> {
    Parser::parse(rule, text).map(Parts).map_err(|error| {
        let (InputLocation::Pos(start) | InputLocation::Span((start, _))) = error.location;
        let found = token(&text[start..]);
        let message = match error.variant {
            ErrorVariant::ParsingError { positives, .. } => expectation(&positives, &text[start..], unit),
            ErrorVariant::CustomError { .. } => "this is nested too deeply".into(),
        };
        Fault { message, span: start..start + found.len() }
    })
}

/// The word or character that a text begins with.
fn token(text: &str) -> &str {
    const LONGEST: usize = 40;
    let word = text.chars().take(LONGEST).take_while(|&c| c.is_alphanumeric() || c == '_').map(char::len_utf8).sum();
    &text[..text.ceil_char_boundary(usize::max(word, 1))]
}

fn expectation(rules: &[Rule], rest: &str, unit: &str) -> String {
    if rest.starts_with('"') && Parser::parse(Rule::string, rest).is_err() {
        return "this string is never closed".into();
    }
    // Wherever a word is allowed, a string is only a way to quote it.
    let rules = rules.iter().filter(|&&rule| rule != Rule::string || !rules.contains(&Rule::word));
    let expected = match rules.map(|&rule| describe(rule, unit)).unique().collect_vec().split_last() {
        Some((last, [])) => last.clone(),
        Some((last, others)) => format!("{} or {last}", others.join(", ")),
        None => "something else".into(),
    };
    match token(rest) {
        "" => format!("expected {expected}, but the {unit} ends"),
        _ if rest.starts_with("//") && unit == "text" => {
            format!("expected {expected}, found `//`; a comment begins with `#`")
        }
        "\"" => format!("expected {expected}, found a string"),
        found => format!("expected {expected}, found `{}`", found.escape_debug()),
    }
}

fn punctuation(rule: Rule) -> Option<&'static str> {
    Some(match rule {
        Rule::comma => ",",
        Rule::colon => ":",
        Rule::semicolon => ";",
        Rule::equals => "=",
        Rule::arrow => "=>",
        Rule::open_paren => "(",
        Rule::close_paren => ")",
        Rule::open_bracket => "[",
        Rule::close_bracket => "]",
        Rule::open_brace => "{",
        Rule::close_brace => "}",
        Rule::open_angle => "<",
        Rule::close_angle => ">",
        Rule::version_key => "ir_version",
        Rule::imports_key => "opset_import",
        Rule::not_negative => ">= 0",
        _ => return None,
    })
}

fn describe(rule: Rule, unit: &str) -> String {
    let phrase = match rule {
        Rule::EOI => return format!("the end of the {unit}"),
        Rule::model => "a header or a graph",
        Rule::library => "a function",
        Rule::word | Rule::results | Rule::bare_name | Rule::bare_key => "a name",
        Rule::path | Rule::bare_operator => "an operator",
        Rule::value_info | Rule::declaration => "a type or a name",
        Rule::ty | Rule::tensor_type | Rule::typed_name => "a type",
        Rule::numbers | Rule::digits | Rule::bits => "a number",
        Rule::dim | Rule::term | Rule::dim_function | Rule::symbol | Rule::bare_size => "a size",
        Rule::sign => "`+`, `-`",
        Rule::relation => "`==`, `<=` or `broadcasts to`",
        Rule::bare_value => "a value",
        Rule::opening => "`{`",
        Rule::remark => "a comment",
        Rule::omission => "`<inline data omitted>` or `<external data omitted>`",
        Rule::bindings | Rule::registers => "a register",
        _ => {
            let noun = format!("{rule:?}").replace('_', " ");
            let article = if noun.starts_with(['a', 'e', 'i', 'o']) { "an" } else { "a" };
            return punctuation(rule).map_or_else(|| format!("{article} {noun}"), |mark| format!("`{mark}`"));
        }
    };
    phrase.into()
}

/// The children of a pair that are not punctuation, in order.
#[derive(Clone)]
pub(crate) struct Parts<'t>(Pairs<'t, Rule>);

impl<'t> Parts<'t> {
    /// The next part, which the grammar requires.
    pub fn required(&mut self) -> Pair<'t> {
        self.next().expect("the grammar requires this part")
    }

    /// The next part, if it is of this rule.
    pub fn optional(&mut self, rule: Rule) -> Option<Pair<'t>> {
        self.optional_of(&[rule])
    }

    /// The next part, if it is of one of these rules.
    pub fn optional_of(&mut self, rules: &[Rule]) -> Option<Pair<'t>> {
        while punctuation(self.0.peek()?.as_rule()).is_some() {
            self.0.next();
        }
        rules.contains(&self.0.peek()?.as_rule()).then(|| self.required())
    }

    /// The parts of the next part if it is of this rule, and otherwise none.
    pub fn inside(&mut self, rule: Rule) -> impl Iterator<Item = Pair<'t>> + use<'t> {
        self.optional(rule).into_iter().flat_map(|pair| pair.parts())
    }
}

impl<'t> Iterator for Parts<'t> {
    type Item = Pair<'t>;

    fn next(&mut self) -> Option<Pair<'t>> {
        self.0.find(|pair| pair.as_rule() != Rule::EOI && punctuation(pair.as_rule()).is_none())
    }
}

/// What readers ask of a pair.
pub(crate) trait Tree<'t> {
    fn parts(&self) -> Parts<'t>;
    fn fault(&self, message: impl ToString) -> Fault;
    /// Its text as a number; `what` says which kind in an error.
    fn number<T: FromStr>(&self, what: &str) -> Result<T>;
    /// `depth + 1`, unless that is past `limit`.
    fn deeper(&self, depth: usize, limit: usize) -> Result<usize>;
}

impl<'t> Tree<'t> for Pair<'t> {
    fn parts(&self) -> Parts<'t> {
        Parts(self.clone().into_inner())
    }

    fn fault(&self, message: impl ToString) -> Fault {
        let start = self.as_span().start();
        let first_line = self.as_str().lines().next().unwrap_or_default();
        Fault { message: message.to_string(), span: start..start + first_line.trim_end().len() }
    }

    fn number<T: FromStr>(&self, what: &str) -> Result<T> {
        self.as_str().parse().map_err(|_| self.fault(format!("expected {what}")))
    }

    fn deeper(&self, depth: usize, limit: usize) -> Result<usize> {
        if depth < limit { Ok(depth + 1) } else { Err(self.fault(format!("this is nested more than {limit} deep"))) }
    }
}

/// Decodes a quoted string as Rust's `{:?}` writes it.
pub(crate) fn unescape(string: &Pair) -> Result<String> {
    let invalid = || string.fault("this string has an invalid escape");
    let mut chars = string.as_str()[1..string.as_str().len() - 1].chars();
    let mut text = String::new();
    while let Some(c) = chars.next() {
        text.push(match (c == '\\').then(|| chars.next()).flatten() {
            None => c,
            Some('n') => '\n',
            Some('r') => '\r',
            Some('t') => '\t',
            Some('0') => '\0',
            Some(quoted @ ('\\' | '"' | '\'' | '/')) => quoted,
            Some(escape @ ('u' | 'x')) => {
                let rest = chars.as_str();
                let split = match rest.strip_prefix('{') {
                    Some(braced) => braced.split_once('}'),
                    None => rest.split_at_checked(if escape == 'u' { 4 } else { 2 }),
                };
                let (hex, rest) = split.ok_or_else(invalid)?;
                chars = rest.chars();
                u32::from_str_radix(hex, 16).ok().and_then(char::from_u32).ok_or_else(invalid)?
            }
            Some(_) => return Err(invalid()),
        });
    }
    Ok(text)
}

//! Faults in a text, and where they are.

use std::ops::Range;

use kiln_formats::{ImportError, Place, Problem};
use kiln_graph::Origin;

/// Why a text is not a model.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct SyntaxError {
    /// What is wrong, without the place.
    pub message: String,
    /// The line where it begins, from 1.
    pub line: usize,
    /// The character of that line where it begins, from 1.
    pub column: usize,
    /// The bytes of the text that are wrong.
    pub span: Range<usize>,
}

/// A [`SyntaxError`] that has not been given its line and column.
#[derive(Debug)]
pub(crate) struct Fault {
    pub message: String,
    pub span: Range<usize>,
}

impl Fault {
    /// The same fault, for a text that is part of another from `offset` on.
    pub fn shifted(self, offset: usize) -> Fault {
        Fault { span: self.span.start + offset..self.span.end + offset, ..self }
    }
}

/// A text, and where its lines begin.
pub(crate) struct Source<'t> {
    pub text: &'t str,
    line_starts: Vec<usize>,
}

impl<'t> Source<'t> {
    pub fn new(text: &'t str) -> Source<'t> {
        let breaks = text.match_indices('\n').map(|(offset, _)| offset + 1);
        Source { text, line_starts: std::iter::once(0).chain(breaks).collect() }
    }

    /// The line of a byte, from 1.
    pub fn line(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    pub fn explain(&self, Fault { mut message, span }: Fault) -> SyntaxError {
        if self.line_starts.len() == 1 && self.text.trim_end().contains('\r') {
            message += "; its lines end in CR alone, so save it with LF or CRLF";
        }
        let line = self.line(span.start);
        let before = self.text[self.line_starts[line - 1]..span.start].trim_start_matches('\u{FEFF}');
        SyntaxError { message, line, column: before.chars().count() + 1, span }
    }

    /// The first whole occurrence of `part` that begins on or after a line.
    pub fn find(&self, line: Option<usize>, part: &str) -> Option<Range<usize>> {
        let from = *self.line_starts.get(line?.checked_sub(1)?)?;
        let mut spans = self.text[from..].match_indices(part).map(|(at, _)| from + at..from + at + part.len());
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        spans.find(|span| !self.text[..span.start].ends_with(is_word) && !self.text[span.end..].starts_with(is_word))
    }

    /// A line without the space around it; the first if none is known.
    pub fn line_span(&self, line: Option<usize>) -> Range<usize> {
        let from = line.and_then(|line| self.line_starts.get(line.checked_sub(1)?)).copied().unwrap_or(0);
        let line = self.text[from..].lines().next().unwrap_or_default().trim_end();
        from + line.len() - line.trim_start().len()..from + line.len()
    }

    /// Points at the name that an error is about, or else at its line.
    pub fn blame(&self, ImportError { place, problem }: ImportError) -> Fault {
        let (line, place) = match place {
            Place::Node(origin) => (origin.line, Place::Node(Origin { line: None, ..origin })),
            Place::Named { line, .. } => (line, place),
            Place::Model => (None, place),
        };
        let culprit = match (&*problem, &place) {
            (Problem::Undefined(name) | Problem::Redefined(name) | Problem::Cycle(name), _) => Some(name),
            (_, Place::Named { name, .. }) => Some(name),
            _ => None,
        };
        let span = culprit.and_then(|name| self.find(line, name)).unwrap_or_else(|| self.line_span(line));
        Fault { message: format!("{place}: {problem}"), span }
    }
}

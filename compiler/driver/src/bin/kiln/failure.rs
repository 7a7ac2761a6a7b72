//! Why a command failed, and how that is told.

use std::io::{self, IsTerminal};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use itertools::Itertools;
use kiln::graph::Type;
use kiln::graph::expand::{ExpandError, OpError};
use kiln::passes::PassError;
use kiln::runtime::RuntimeError;
use kiln::tvm::TvmError;
use kiln::{Error, InputError};
use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Report};

use crate::table::printable;

const INPUT_FAULT: u8 = 1;
/// `EX_SOFTWARE` of `sysexits.h`.
pub const INTERNAL_FAULT: u8 = 70;
pub const PLEA: &str = "this is a fault in kiln; please report it, with the model if you can";

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Kiln(Box<Error>),
    #[error("it is compiled already, so --shape, --dim, --const, --freeze and --define cannot apply")]
    AlreadyCompiled,
    #[error("there is a {}, but the model has only {count} inputs", file.display())]
    SurplusInput { file: PathBuf, count: usize },
    #[error("no node or value is named {0:?}")]
    UnknownNode(String),
    #[error("cannot run {}: {cause}", program.display())]
    Tool { program: PathBuf, cause: io::Error },
    #[error("{0}")]
    Refused(String),
    #[error("the measuring process failed: {0}")]
    Crash(String),
    #[error("{0}")]
    Miscompiled(String),
    #[error("cannot write to standard output: {0}")]
    Stdout(io::Error),
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Failure {
        Failure::Kiln(Box::new(error.into()))
    }
}

impl Failure {
    /// Explains on standard error what went wrong with the model or library at `source`.
    pub fn report(&self, source: &Path) -> ExitCode {
        if let Some(Error::Functions { path, cause }) = self.error() {
            return Failure::from(cause.clone()).report(path);
        }
        let mut diagnostic = MietteDiagnostic::new(printable(&self.message(source)));
        diagnostic.help = self.help().as_deref().map(printable);
        let bytes = self.error().filter(|error| line(error).is_some()).and_then(|_| fs::read(source).ok());
        let text = kiln::grammar::decode(bytes.as_deref().unwrap_or_default()).unwrap_or_default().into_owned();
        diagnostic.labels =
            self.error().and_then(|error| span(error, &text)).map(|span| vec![LabeledSpan::underline(span)]);
        let report = Report::new(diagnostic).with_source_code(NamedSource::new(source.display().to_string(), text));

        let colours = io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none();
        let theme = if colours { GraphicalTheme::unicode() } else { GraphicalTheme::unicode_nocolor() };
        let handler = GraphicalReportHandler::new_themed(theme).with_wrap_lines(false);
        let mut rendered = String::new();
        match handler.render_report(&mut rendered, report.as_ref()) {
            Ok(()) => eprintln!("{}", rendered.trim_end()),
            Err(_) => eprintln!("{report}"),
        }
        if self.is_internal() { INTERNAL_FAULT } else { INPUT_FAULT }.into()
    }

    fn error(&self) -> Option<&Error> {
        if let Failure::Kiln(error) = self { Some(error) } else { None }
    }

    fn is_internal(&self) -> bool {
        matches!(self, Failure::Crash(_) | Failure::Miscompiled(_)) || self.error().is_some_and(Error::is_internal)
    }

    fn message(&self, source: &Path) -> String {
        let is_about_source = match self.error() {
            Some(Error::Runtime(error)) => !matches!(
                error,
                RuntimeError::Load { .. } | RuntimeError::NotALibrary { .. } | RuntimeError::NewerFormat { .. }
            ),
            Some(Error::Pass(error)) => !matches!(error, PassError::Unknown { .. }),
            Some(Error::Tvm(error)) => !matches!(error, TvmError::InFile { .. }),
            Some(Error::NotTvm) => true,
            Some(error) => matches!(
                error,
                Error::Syntax(_) | Error::Malformed(_) | Error::Input(_) | Error::Omitted(_) | Error::Schedule(_)
            ),
            None => !matches!(self, Failure::Tool { .. } | Failure::Stdout(_)),
        };
        if is_about_source { format!("{}: {self}", source.display()) } else { self.to_string() }
    }

    fn help(&self) -> Option<String> {
        match self.error() {
            _ if self.is_internal() => Some(PLEA.into()),
            Some(Error::Pass(PassError::Expand(ExpandError::NeedsConstant { inputs, .. }))) => {
                Some(match &inputs[..] {
                    [] => "fix the shapes of the inputs with --shape or --dim".into(),
                    _ => format!(
                        "fix it with {}",
                        inputs.iter().map(|input| format!("--const {input}=VALUE")).format(" ")
                    ),
                })
            }
            Some(Error::Pass(PassError::Expand(ExpandError::Unsupported(_)))) => {
                Some("--define FILE takes an ONNX function for an operator that kiln lacks".into())
            }
            Some(Error::Tvm(TvmError::Opaque { .. })) => {
                Some("`kiln run` and `kiln bench` call that library if --lib names it".into())
            }
            Some(error) if lacks_rank(error) => {
                Some("give each input's shape with --shape, and the weights of a TVM graph with --params".into())
            }
            _ => None,
        }
    }
}

fn lacks_rank(error: &Error) -> bool {
    match error {
        Error::Pass(PassError::Expand(ExpandError::Node { cause, .. })) => {
            matches!(**cause, OpError::NotATensor { found: Type::Unranked(_), .. })
        }
        _ => matches!(error, Error::Input(InputError::NoSample { declared: Type::Unranked(_), .. })),
    }
}

fn line(error: &Error) -> Option<usize> {
    if let Error::Syntax(error) = error { Some(error.line) } else { error.origin()?.line }
}

/// The part of the model's text to underline. There is none in a line that would flood the terminal.
fn span(error: &Error, text: &str) -> Option<Range<usize>> {
    const LONGEST_LINE: usize = 400;
    let mut lines = text.split_inclusive('\n');
    let start: usize = lines.by_ref().take(line(error)?.checked_sub(1)?).map(str::len).sum();
    let line = lines.next().filter(|line| line.len() <= LONGEST_LINE)?.trim_end();
    let end = start + line.len();
    let span = match error {
        Error::Syntax(error) => error.span.start..error.span.end.min(end).max(error.span.start),
        _ => end - line.trim_start().len()..end,
    };
    text.get(span.clone()).map(|_| span)
}

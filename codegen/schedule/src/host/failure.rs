//! Error codes and their messages.

use std::cell::RefCell;

use kiln_loops::{Builder, Data, Function, Linkage, Module, Scalar, Val};
use kiln_runtime::Status;
use kiln_tensor::DType;
use rustc_hash::FxHashMap;

use super::layout::{MESSAGE, MESSAGE_SIZE};

/// In a message, stands for the next number.
pub const NUMBER: char = '\u{1}';
/// In a message, stands for the next number as the name of an element type.
pub const DTYPE: char = '\u{2}';

const TEXTS: &str = "host.messages";
const DTYPE_NAMES: &str = "host.dtypes";
const FAIL: &str = "host.fail";
const APPEND_NUMBER: &str = "host.append_number";
/// No number or name of a type is longer.
const WORD_SIZE: usize = 20;
/// Leaves room for two numbers and the final zero.
const LONGEST_TEXT: usize = MESSAGE_SIZE - 2 * WORD_SIZE - 1;

/// Text from a model, made fit to be part of a message.
pub fn plain(text: impl ToString) -> String {
    text.to_string().replace(char::is_control, " ")
}

/// A status as C's `int`.
pub fn status(b: &Builder, status: Status) -> Val<'_> {
    b.int(Scalar::I32, status as i64)
}

/// Returns `status` from the function unless it is success.
pub fn propagate(status: Val) {
    let b = status.builder();
    b.when(status.ne(Status::Ok as i32), || b.ret(Some(status)));
}

/// Returns `code` from the function, with the message at an offset of [`Messages`].
pub fn fail<'b>(context: Val<'b>, code: Status, message: Val<'b>, numbers: &[Val<'b>]) {
    let b = context.builder();
    let number = |position: usize| numbers.get(position).map_or(b.index(0), |number| number.cast(Scalar::I64));
    b.call_void(FAIL, &[context, message, number(0), number(1)]);
    b.ret(Some(status(b, code)));
}

/// The texts of a program's messages.
#[derive(Default)]
pub struct Messages {
    table: RefCell<(Vec<u8>, FxHashMap<String, usize>)>,
}

impl Messages {
    /// The offset of a text that has at most two of [`NUMBER`] and [`DTYPE`].
    pub fn intern(&self, text: &str) -> usize {
        let text = &text[..text.floor_char_boundary(LONGEST_TEXT)];
        let (bytes, offsets) = &mut *self.table.borrow_mut();
        *offsets.entry(text.into()).or_insert_with(|| {
            bytes.extend(text.bytes().chain([0]));
            bytes.len() - text.len() - 1
        })
    }

    /// Returns `code` from the function, with a message, unless `condition` holds.
    pub fn require<'b>(&self, context: Val<'b>, condition: Val<'b>, code: Status, text: &str, numbers: &[Val<'b>]) {
        let b = context.builder();
        match condition.as_int() {
            Some(1) => {}
            // A return must end its block, so a constant condition may not be folded away.
            Some(_) => self.require(context, context.eq(0), code, text, numbers),
            None => b.when(!condition, || fail(context, code, b.index(self.intern(text)), numbers)),
        }
    }

    /// Adds the texts and the functions that format them.
    pub fn add_to(self, module: &mut Module) {
        let codes = DType::ALL.iter().map(|dtype| dtype.code()).max().unwrap_or(0) + 1;
        let name = |code: i32| DType::from_code(code.into()).map_or("unknown", DType::name);
        let names: String = (0..codes).map(|code| format!("{:\0<WORD_SIZE$}", name(code))).collect();
        module.data.extend([Data::new(TEXTS, self.table.into_inner().0), Data::new(DTYPE_NAMES, names)]);
        module.functions.extend([format_message(codes), append_number()]);
    }
}

/// `(context, offset, first, second)`
fn format_message(dtype_codes: i32) -> Function {
    Builder::function(FAIL, Linkage::Internal, |b| {
        let [context, offset, first, second] =
            [Scalar::Ptr, Scalar::I64, Scalar::I64, Scalar::I64].map(|ty| b.param(ty));
        b.repeat(&[b.address(TEXTS).offset(offset), MESSAGE.of(context), first], |state| {
            let [text, end, number] = [state[0], state[1], state[2]];
            let byte = text.load(Scalar::U8);
            let literal = || {
                end.store(byte);
                vec![end.offset(1), number]
            };
            let decimal = || vec![b.call(APPEND_NUMBER, &[end, number], Scalar::Ptr), second];
            let dtype = || {
                let code = (number.ge(0) & number.lt(dtype_codes)).select(number, 0);
                vec![append_text(end, b.address(DTYPE_NAMES).offset(code * WORD_SIZE)), second]
            };
            let next = b.branch(byte.eq(NUMBER as i32), decimal, || b.branch(byte.eq(DTYPE as i32), dtype, literal));
            (byte.ne(0), vec![text.offset(1), next[0], next[1]])
        });
        None
    })
}

/// Copies text to `end`, and gives the new end.
fn append_text<'b>(end: Val<'b>, text: Val<'b>) -> Val<'b> {
    let b = end.builder();
    let copied = b.repeat(&[b.index(0)], |count| {
        let byte = text.offset(count[0]).load(Scalar::U8);
        end.offset(count[0]).store(byte);
        (byte.ne(0), vec![count[0] + 1])
    });
    end.offset(copied[0] - 1)
}

/// `(end, number) -> new end`
fn append_number() -> Function {
    Builder::function(APPEND_NUMBER, Linkage::Internal, |b| {
        let (end, number) = (b.param(Scalar::Ptr), b.param(Scalar::I64));
        let terminator = b.alloca(WORD_SIZE + 1).offset(WORD_SIZE);
        terminator.store(b.int(Scalar::U8, 0));
        let digits = b.repeat(&[terminator, number], |state| {
            let (digit, rest) = (state[0].offset(-1), state[1] / 10);
            digit.store(((state[1] % 10).abs() + i32::from(b'0')).cast(Scalar::U8));
            (rest.ne(0), vec![digit, rest])
        })[0];
        let sign = digits.offset(-1);
        sign.store(b.int(Scalar::U8, b'-'.into()));
        Some(append_text(end, number.lt(0).select(sign, digits)))
    })
}

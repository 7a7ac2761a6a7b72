//! The functions that start a run on a device, hand it launches, and wait for it.

use itertools::Itertools;
use kiln_loops::{Builder, Data, Function, Linkage, Module, Scalar, Val};
use kiln_runtime::Status;

use super::{Offload, at};
use crate::device::Call;
use crate::host::failure::{fail, propagate, status};
use crate::host::launch::{self, Constant, Table, Word};
use crate::host::layout::{MESSAGE, MESSAGE_SIZE, PROFILE};

const BEGIN: &str = "host.begin";
const WAIT: &str = "host.wait";
/// `(context, first record, end) -> status`, as [`Table::flush_to`] needs.
pub const ENQUEUE: &str = "host.enqueue";
/// For each constant, the register of its address, its cell and its size, as `I64`s.
const CONSTANTS: &str = "host.constants";

impl Offload<'_> {
    /// Readies the device for a run. Returns from the function if that fails.
    pub fn begin(&self, context: Val) {
        propagate(context.builder().call(BEGIN, &[context], Scalar::I32));
    }

    /// Waits for every command. Returns from the function if one failed.
    pub fn wait(&self, context: Val) {
        propagate(context.builder().call(WAIT, &[context], Scalar::I32));
    }

    /// Adds its functions and their data.
    pub fn add_to(&self, module: &mut Module, table: &mut Table) {
        let rows = self.constants.iter().flat_map(|(name, &(cell, size))| {
            [table.constant(Constant::Address(name.clone())).into(), cell.into(), size as i64]
        });
        module.data.push(Data::new(CONSTANTS, rows.flat_map(i64::to_le_bytes).collect_vec()));
        let zero = table.constant(Constant::Integer(0));
        module.functions.extend([
            with_context(BEGIN, |context| self.begin_body(context, at(context, zero))),
            with_context(WAIT, |context| self.wait_body(context)),
            with_context(ENQUEUE, |context| self.enqueue_body(context)),
        ]);
    }

    fn begin_body<'b>(&self, context: Val<'b>, zero: Val<'b>) {
        let b = context.builder();
        let args = [at(context, self.driver), MESSAGE.of(context), b.index(MESSAGE_SIZE), PROFILE.get(context).ne(0)];
        propagate(b.call(&Call::Begin.name(), &args, Scalar::I32));
        b.when(at(context, self.is_loaded).load(Scalar::I64).eq(0), || {
            b.for_range(0, 3 * self.constants.len(), 3, |row| {
                let [address, cell, size] =
                    [0, 1, 2].map(|word| b.address(CONSTANTS).element(Scalar::I64, row + word).load(Scalar::I64));
                let (data, cell) = (context.offset(address).load(Scalar::Ptr), context.offset(cell));
                // An earlier attempt may have got this far.
                let is_missing = cell.load(Scalar::Ptr).eq(0) & size.gt(0);
                b.when(is_missing, || self.call(context, Call::Constant, &[cell, data, size]));
            });
            at(context, self.is_loaded).store(b.index(1));
        });
        if self.checks_indices() {
            let bytes = b.index(Scalar::I32.size());
            let fault = self.grow(context, at(context, self.fault), bytes, b.index(0));
            self.call(context, Call::Upload, &[fault, zero, bytes]);
        }
    }

    fn wait_body(&self, context: Val) {
        if !self.checks_indices() {
            return self.call(context, Call::Wait, &[]);
        }
        let (b, last) = (context.builder(), at(context, self.last_fault));
        let fault = at(context, self.fault).load(Scalar::Ptr);
        self.call(context, Call::Download, &[last, fault, b.index(Scalar::I32.size())]);
        self.call(context, Call::Wait, &[]);
        let fault = last.load(Scalar::I32).cast(Scalar::I64);
        b.when(fault.ne(0), || fail(context, Status::Index, fault - 1, &[]));
    }

    fn enqueue_body(&self, context: Val) {
        let b = context.builder();
        let [first, end] = [Scalar::Ptr; 2].map(|ty| b.param(ty));
        let profile = PROFILE.get(context);
        launch::for_each_record(first, end, |record| {
            let [kernel, most] = [Word::Code, Word::MaxParts].map(|word| word.register(context, record, Scalar::I64));
            let groups = self.threads(context).map_or(most, |threads| most.min(threads).max(1));
            launch::for_each_argument(context, record, |position, value| {
                self.call(context, Call::Argument, &[kernel, position, value]);
            });
            let counted = || vec![launch::account(context, record, profile)];
            let nanoseconds = b.branch(profile.ne(0), counted, || vec![profile])[0];
            b.when(groups.gt(0), || self.call(context, Call::Launch, &[kernel, groups, nanoseconds]));
        });
    }
}

/// A function that takes a context first, and gives success unless `body` returns.
fn with_context(name: &str, body: impl FnOnce(Val)) -> Function {
    Builder::function(name, Linkage::Internal, |b| {
        body(b.param(Scalar::Ptr));
        Some(status(b, Status::Ok))
    })
}

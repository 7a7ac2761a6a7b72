//! What a driver keeps, and how its code reaches that, OpenCL and its message.

use std::cell::RefCell;

use indexmap::IndexMap;
use itertools::Itertools;
use kiln_loops::{Builder, Callee, Data, Function, Linkage, Op, Scalar, Val};
use kiln_runtime::Status as Outcome;

use crate::Status;

const TEXTS: &str = "opencl.texts";
/// For each status its code and the offsets of its name and hint, as `I32`s. The last row is for all others.
const STATUSES: &str = "opencl.statuses";
const EXPLAIN: &str = "opencl.explain";
/// The most launches that are timed between two waits.
pub const MOST_EVENTS: usize = 256;

macro_rules! api {
    ($($function:ident),*) => {
        /// A function of OpenCL, without its prefix.
        #[derive(Clone, Copy, Debug)]
        pub enum Api { $($function),* }

        impl Api {
            pub const ALL: &[Api] = &[$(Api::$function),*];
        }
    };
}

api! {
    GetPlatformIDs, GetDeviceIDs, GetDeviceInfo, CreateContext, ReleaseContext, CreateCommandQueue, ReleaseCommandQueue,
    CreateProgramWithSource, CreateProgramWithBinary, BuildProgram, GetProgramInfo, GetProgramBuildInfo, ReleaseProgram,
    CreateKernel, SetKernelArg, ReleaseKernel, CreateBuffer, ReleaseMemObject, EnqueueWriteBuffer, EnqueueReadBuffer,
    EnqueueCopyBuffer, EnqueueNDRangeKernel, Finish, GetEventProfilingInfo, ReleaseEvent
}

impl Api {
    pub fn symbol(self) -> String {
        format!("cl{self:?}")
    }
}

/// A word of a driver, or the first of an array. All start as zero.
#[derive(Clone, Copy)]
pub enum Field {
    Message,
    MessageSize,
    /// The handle of the OpenCL loader.
    Loader,
    Device,
    Context,
    /// The queue of this run, which is one of the next two.
    Queue,
    PlainQueue,
    TimedQueue,
    Program,
    /// The bytes of the largest buffer.
    BufferLimit,
    /// The flags for a buffer of constant data.
    ConstantFlags,
    EventCount,
    /// Pairs of an event and the address of the total to add its time to.
    Events,
    /// The address of each of [`Api::ALL`].
    Functions = Field::Events as isize + 2 * MOST_EVENTS as isize,
    /// The handle of each kernel.
    Kernels = Field::Functions as isize + Api::ALL.len() as isize,
}

/// The strings of a driver, each ended by a zero.
#[derive(Default)]
pub struct Texts(RefCell<(Vec<u8>, IndexMap<String, usize>)>);

impl Texts {
    fn offset(&self, text: &str) -> usize {
        let (bytes, offsets) = &mut *self.0.borrow_mut();
        *offsets.entry(text.into()).or_insert_with(|| {
            bytes.extend(text.bytes().chain([0]));
            bytes.len() - text.len() - 1
        })
    }

    /// The address of a string.
    pub fn address<'b>(&self, b: &'b Builder, text: &str) -> Val<'b> {
        b.address(TEXTS).offset(self.offset(text))
    }

    /// The data that holds the strings, and what explains statuses.
    pub fn finish(self) -> ([Data; 2], Function) {
        let row = |status: Status| [status.0, self.offset(status.name()) as i32, self.offset(status.hint()) as i32];
        let rows = Status::known().chain([Status::UNKNOWN]).flat_map(row).flat_map(i32::to_le_bytes).collect_vec();
        let explain = Driver::function(EXPLAIN, &self, |driver| {
            let (b, table) = (driver.b, driver.b.address(STATUSES));
            let (call, status) = (b.param(Scalar::Ptr), b.param(Scalar::I32));
            let word = |at| table.element(Scalar::I32, at).load(Scalar::I32);
            let last = b.index(3 * Status::known().count());
            let row = b.fold(0, last, 3, &[last], |row, found| vec![word(row).eq(status).select(row, found[0])])[0];
            let [name, hint] = [1, 2].map(|column| b.address(TEXTS).offset(word(row + column).cast(Scalar::I64)));
            driver.say("%s failed with %s (%ld): %s", &[call, name, status, hint]);
        });
        ([Data::new(TEXTS, self.0.into_inner().0), Data::new(STATUSES, rows)], explain)
    }
}

/// A driver, in a function that gives an [`Outcome`].
#[derive(Clone, Copy)]
pub struct Driver<'t, 'b> {
    pub b: &'b Builder,
    pub address: Val<'b>,
    pub texts: &'t Texts,
}

impl<'t, 'b> Driver<'t, 'b> {
    /// A function whose first parameter is a driver, and which succeeds unless `body` returns.
    pub fn function(name: &str, texts: &Texts, body: impl FnOnce(Driver)) -> Function {
        Builder::function(name, Linkage::Internal, |b| {
            body(Driver { b, address: b.param(Scalar::Ptr), texts });
            Some(outcome(b, Outcome::Ok))
        })
    }

    /// The address of a field.
    pub fn at(self, field: Field) -> Val<'b> {
        self.address.element(Scalar::I64, field as usize)
    }

    /// A field that is a pointer or a handle.
    pub fn get(self, field: Field) -> Val<'b> {
        self.at(field).load(Scalar::Ptr)
    }

    /// A field that is a number.
    pub fn number(self, field: Field) -> Val<'b> {
        self.at(field).load(Scalar::I64)
    }

    pub fn text(self, text: &str) -> Val<'b> {
        self.texts.address(self.b, text)
    }

    pub fn null(self) -> Val<'b> {
        self.b.int(Scalar::Ptr, 0)
    }

    /// C's `int`, or `cl_uint`.
    pub fn int(self, value: impl Into<i64>) -> Val<'b> {
        self.b.int(Scalar::I32, value.into())
    }

    /// The address of a copy of a value.
    pub fn spill(self, value: Val<'b>) -> Val<'b> {
        let place = self.b.alloca(size_of::<u64>());
        place.store(value);
        place
    }

    /// Calls a function that gives a status, and gives that.
    pub fn attempt(self, api: Api, args: &[Val<'b>]) -> Val<'b> {
        self.invoke(api, args, Scalar::I32)
    }

    /// Calls a function that gives a status. Returns if it fails.
    pub fn call(self, api: Api, args: &[Val<'b>]) {
        self.check(api, self.attempt(api, args));
    }

    /// Calls a function that makes an object, and gives that and the status.
    pub fn attempt_create(self, api: Api, args: &[Val<'b>]) -> (Val<'b>, Val<'b>) {
        let status = self.spill(self.int(0));
        (self.invoke(api, &[args, &[status]].concat(), Scalar::Ptr), status.load(Scalar::I32))
    }

    /// Calls a function that makes an object, and gives that. Returns if it fails.
    pub fn create(self, api: Api, args: &[Val<'b>]) -> Val<'b> {
        let (object, status) = self.attempt_create(api, args);
        self.check(api, status);
        object
    }

    /// Releases an object, unless it is null.
    pub fn release(self, api: Api, object: Val<'b>) {
        self.b.when(object.ne(0), || _ = self.attempt(api, &[object]));
    }

    /// Returns with a message, unless `status` is success.
    pub fn check(self, api: Api, status: Val<'b>) {
        self.b.when(status.ne(0), || {
            self.explain(api, status);
            self.b.ret(Some(outcome(self.b, Outcome::Device)));
        });
    }

    /// Makes the message say that a function failed.
    pub fn explain(self, api: Api, status: Val<'b>) {
        self.b.call(EXPLAIN, &[self.address, self.text(&api.symbol()), status], Scalar::I32);
    }

    /// Returns `failure` with a message, unless `condition` holds.
    pub fn require(self, condition: Val<'b>, failure: Outcome, format: &str, args: &[Val<'b>]) {
        self.b.when(!condition, || {
            self.say(format, args);
            self.b.ret(Some(outcome(self.b, failure)));
        });
    }

    /// Runs another [`Driver::function`]. Returns if it fails.
    pub fn run(self, name: &str) {
        let result = self.b.call(name, &[self.address], Scalar::I32);
        self.b.when(result.ne(0), || self.b.ret(Some(result)));
    }

    /// Writes text as `snprintf` does, with up to four arguments of `%s` or `%l`, and gives its full length.
    pub fn print(self, [to, size]: [Val<'b>; 2], format: &str, args: &[Val<'b>]) -> Val<'b> {
        let args = args.iter().map(|arg| arg.cast(Scalar::I64)).pad_using(4, |_| self.b.index(0));
        let args = [to, size, self.text(format)].into_iter().chain(args).collect_vec();
        self.b.call("snprintf", &args, Scalar::I32).cast(Scalar::I64)
    }

    /// The message and its size.
    pub fn message(self) -> [Val<'b>; 2] {
        [self.get(Field::Message), self.number(Field::MessageSize)]
    }

    fn say(self, format: &str, args: &[Val<'b>]) {
        self.print(self.message(), format, args);
    }

    fn invoke(self, api: Api, args: &[Val<'b>], result: Scalar) -> Val<'b> {
        let function = self.at(Field::Functions).element(Scalar::Ptr, api as usize).load(Scalar::Ptr);
        self.b.effect(Op::Call(Callee::Indirect), &[&[function], args].concat(), &[result.into()])[0]
    }
}

/// A status of a library as C's `int`.
pub fn outcome(b: &Builder, outcome: Outcome) -> Val<'_> {
    b.int(Scalar::I32, outcome as i64)
}

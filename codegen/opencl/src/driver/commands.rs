//! Buffers, and the commands of a run.

use kiln_loops::{Function, Scalar, Val};
use kiln_runtime::Status as Outcome;
use kiln_schedule::device::Call;
use opencl3::device::{CL_DEVICE_MAX_MEM_ALLOC_SIZE, CL_DEVICE_TYPE, CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU};
use opencl3::event::{CL_PROFILING_COMMAND_END, CL_PROFILING_COMMAND_START};
use opencl3::memory::{CL_MEM_COPY_HOST_PTR, CL_MEM_READ_ONLY, CL_MEM_READ_WRITE, CL_MEM_USE_HOST_PTR};

use super::state::{Api, Driver, Field, MOST_EVENTS, Texts};
use super::{GROUP_SIZES, choice};

/// Every function of [`Call`] but those that open and close a driver.
pub fn functions(texts: &Texts) -> impl Iterator<Item = Function> {
    let bodies: [(Call, fn(Driver)); 9] = [
        (Call::Constant, constant),
        (Call::Grow, grow),
        (Call::Upload, upload),
        (Call::Download, download),
        (Call::Copy, copy),
        (Call::Argument, argument),
        (Call::Launch, launch),
        (Call::Wait, wait),
        (Call::Abandon, abandon),
    ];
    bodies.into_iter().map(|(call, body)| Driver::function(&call.name(), texts, body))
}

/// Asks the driver's device what its buffers may be like.
pub fn learn_limits(driver: Driver) {
    driver.at(Field::BufferLimit).store(choice::number(driver, CL_DEVICE_MAX_MEM_ALLOC_SIZE));
    // A CPU reads weights where the library has them, so that all contexts share one copy.
    let kind = choice::number(driver, CL_DEVICE_TYPE) & (CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU) as i64;
    let [shared, copied] = [CL_MEM_USE_HOST_PTR, CL_MEM_COPY_HOST_PTR].map(|flag| (flag | CL_MEM_READ_ONLY) as i64);
    driver.at(Field::ConstantFlags).store(kind.eq(CL_DEVICE_TYPE_CPU as i64).select(kind.like(shared), copied));
}

fn constant(driver: Driver) {
    let [cell, data, bytes] = [Scalar::Ptr, Scalar::Ptr, Scalar::I64].map(|ty| driver.b.param(ty));
    limit(driver, bytes);
    let args = [driver.get(Field::Context), driver.number(Field::ConstantFlags), bytes, data];
    cell.store(driver.create(Api::CreateBuffer, &args));
}

fn grow(driver: Driver) {
    let b = driver.b;
    let [cell, bytes, kept] = [Scalar::Ptr, Scalar::I64, Scalar::I64].map(|ty| b.param(ty));
    let (old, capacity) = (cell.load(Scalar::Ptr), cell.element(Scalar::I64, 1));
    // Growing by half keeps the cost linear when sizes creep up.
    let size = bytes.max(capacity.load(Scalar::I64) * 3 / 2).min(limit(driver, bytes));
    let args = [driver.get(Field::Context), b.index(CL_MEM_READ_WRITE as i64), size, driver.null()];
    let new = driver.create(Api::CreateBuffer, &args);
    let status = b.call(&Call::Copy.name(), &[driver.address, new, b.index(0), old, kept], Scalar::I32);
    // OpenCL keeps a released buffer until the commands that use it have ended.
    driver.release(Api::ReleaseMemObject, status.eq(0).select(old, new));
    b.when(status.ne(0), || b.ret(Some(status)));
    cell.store(new);
    capacity.store(size);
}

/// The size of the largest buffer. Returns if `bytes` is more.
fn limit<'b>(driver: Driver<'_, 'b>, bytes: Val<'b>) -> Val<'b> {
    let most = driver.number(Field::BufferLimit);
    let text = "a tensor needs %ld bytes, but the OpenCL device's largest buffer has %ld";
    driver.require(bytes.le(most), Outcome::TooLarge, text, &[bytes, most]);
    most
}

fn upload(driver: Driver) {
    let [buffer, from, bytes] = [Scalar::Ptr, Scalar::Ptr, Scalar::I64].map(|ty| driver.b.param(ty));
    transfer(driver, Api::EnqueueWriteBuffer, bytes, &[buffer, driver.int(0), driver.b.index(0), bytes, from]);
}

fn download(driver: Driver) {
    let [to, buffer, bytes] = [Scalar::Ptr, Scalar::Ptr, Scalar::I64].map(|ty| driver.b.param(ty));
    transfer(driver, Api::EnqueueReadBuffer, bytes, &[buffer, driver.int(0), driver.b.index(0), bytes, to]);
}

fn copy(driver: Driver) {
    let [to, offset, from, bytes] = [Scalar::Ptr, Scalar::I64, Scalar::Ptr, Scalar::I64].map(|ty| driver.b.param(ty));
    transfer(driver, Api::EnqueueCopyBuffer, bytes, &[from, to, driver.b.index(0), offset, bytes]);
}

/// OpenCL refuses to move no bytes.
fn transfer<'b>(driver: Driver<'_, 'b>, api: Api, bytes: Val<'b>, args: &[Val<'b>]) {
    driver.b.when(bytes.gt(0), || enqueue(driver, api, args, driver.null()));
}

fn argument(driver: Driver) {
    let [kernel, position, value] = [Scalar::I64, Scalar::I64, Scalar::Ptr].map(|ty| driver.b.param(ty));
    let size = driver.b.index(size_of::<u64>());
    driver.call(Api::SetKernelArg, &[handle(driver, kernel), position.cast(Scalar::I32), size, value]);
}

fn launch(driver: Driver) {
    let b = driver.b;
    let [kernel, groups, total] = [Scalar::I64, Scalar::I64, Scalar::Ptr].map(|ty| b.param(ty));
    b.when(driver.number(Field::EventCount).eq(MOST_EVENTS), || driver.run(&Call::Wait.name()));
    let (count, group_size) = (driver.number(Field::EventCount), b.address(GROUP_SIZES).element(Scalar::I64, kernel));
    let (event, items) = (event(driver, count), driver.spill(groups * group_size.load(Scalar::I64)));
    let args = [handle(driver, kernel), driver.int(1), driver.null(), items, group_size];
    enqueue(driver, Api::EnqueueNDRangeKernel, &args, total.ne(0).select(event, 0));
    event.element(Scalar::Ptr, 1).store(total);
    driver.at(Field::EventCount).store(count + total.ne(0).cast(Scalar::I64));
}

fn wait(driver: Driver) {
    driver.call(Api::Finish, &[driver.get(Field::Queue)]);
    driver.b.for_range(0, driver.number(Field::EventCount), 1, |position| {
        let [event, total] = [0, 1].map(|word| event(driver, position).element(Scalar::Ptr, word).load(Scalar::Ptr));
        let [start, end] = [CL_PROFILING_COMMAND_START, CL_PROFILING_COMMAND_END].map(|moment| {
            let (size, time) = (driver.b.index(size_of::<u64>()), driver.spill(driver.b.index(0)));
            driver.call(Api::GetEventProfilingInfo, &[event, driver.int(moment), size, time, driver.null()]);
            time.load(Scalar::I64)
        });
        total.store(total.load(Scalar::I64) + (end - start));
    });
    release_events(driver);
}

fn abandon(driver: Driver) {
    let queue = driver.get(Field::Queue);
    driver.b.when(queue.ne(0), || _ = driver.attempt(Api::Finish, &[queue]));
    release_events(driver);
}

fn release_events(driver: Driver) {
    driver.b.for_range(0, driver.number(Field::EventCount), 1, |position| {
        driver.release(Api::ReleaseEvent, event(driver, position).load(Scalar::Ptr));
    });
    driver.at(Field::EventCount).store(driver.b.index(0));
}

/// Adds a command to the queue, and stores its event at `event` unless that is null.
fn enqueue<'b>(driver: Driver<'_, 'b>, api: Api, args: &[Val<'b>], event: Val<'b>) {
    driver.call(api, &[&[driver.get(Field::Queue)], args, &[driver.int(0), driver.null(), event]].concat());
}

fn handle<'b>(driver: Driver<'_, 'b>, kernel: Val<'b>) -> Val<'b> {
    driver.at(Field::Kernels).element(Scalar::Ptr, kernel).load(Scalar::Ptr)
}

/// The address of one of [`Field::Events`].
fn event<'b>(driver: Driver<'_, 'b>, position: Val<'b>) -> Val<'b> {
    driver.at(Field::Events).element(Scalar::Ptr, position * 2)
}

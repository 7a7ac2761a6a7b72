//! The interpreter's memory, control flow and C library. Its arithmetic is checked against the LLVM back end.

use bytes::Bytes;
use kiln_loops::Scalar::{F32, I64, Ptr, U8};
use kiln_loops::interp::{Fault, Machine};
use kiln_loops::{Builder, Linkage, Val};

fn machine(body: impl FnOnce(&Builder) -> Option<Val<'_>>) -> Machine {
    Machine::from_functions(&[Builder::function("f", Linkage::Internal, body)]).unwrap()
}

fn cause(result: Result<u64, Fault>) -> Fault {
    match result {
        Err(Fault::In { fault, .. }) => *fault,
        other => panic!("no fault in a function: {other:?}"),
    }
}

#[test]
fn accesses_are_checked_but_pointers_may_stray() {
    let mut machine = machine(|b| Some(b.param(Ptr).offset(-1000).offset(b.param(I64)).load(U8)));
    let [_, bytes, _] = [(); 3].map(|()| machine.allocate(&[5, 6, 7]));
    assert_eq!(machine.call("f", &[bytes, 1002]), Ok(7));
    assert_eq!(cause(machine.call("f", &[bytes, 1003])), Fault::OutOfBounds { offset: 3, len: 1, size: 3 });
    assert_eq!(cause(machine.call("f", &[bytes, 999])), Fault::OutOfBounds { offset: -1, len: 1, size: 3 });
    assert_eq!(cause(machine.call("f", &[0, 1000])), Fault::BadPointer(0));
    machine.release(bytes).unwrap();
    assert_eq!(cause(machine.call("f", &[bytes, 1000])), Fault::BadPointer(bytes));
}

#[test]
fn shared_bytes_are_read_only() {
    let mut machine = Machine::from_functions(&[]).unwrap();
    let text = machine.share(Bytes::from_static(b"kiln\0!"));
    assert_eq!(machine.read_c_string(text + 1).unwrap(), "iln");
    assert_eq!(machine.read_c_string(text + 5), Err(Fault::BadPointer(text + 5)));
    assert_eq!(machine.write(text, b"x"), Err(Fault::ReadOnly));
}

#[test]
fn the_heap_is_poisoned_and_finite() {
    let mut machine = machine(|b| Some(b.call("malloc", &[b.param(I64)], Ptr)));
    let fresh = machine.call("f", &[4]).unwrap();
    assert_eq!(fresh % 64, 0);
    assert!(bytemuck::pod_read_unaligned::<f32>(machine.read(fresh, 4).unwrap()).is_nan());
    assert_eq!(machine.call("f", &[1 << 60]), Ok(0));
}

#[test]
fn freeing_twice_is_a_fault() {
    let mut machine = machine(|b| {
        let memory = b.call("calloc", &[b.index(2), b.index(3)], Ptr);
        b.for_range(0, b.param(I64), 1, |_| b.call_void("free", &[memory]));
        None
    });
    assert_eq!(machine.call("f", &[1]), Ok(0));
    assert!(matches!(cause(machine.call("f", &[2])), Fault::BadPointer(_)));
}

#[test]
fn stack_memory_ends_with_its_call() {
    let mut machine = machine(|b| {
        let slot = b.alloca(4);
        slot.store(b.float(F32, 1.0));
        Some(slot)
    });
    let dangling = machine.call("f", &[]).unwrap();
    assert_eq!(machine.read(dangling, 4), Err(Fault::BadPointer(dangling)));
}

#[test]
fn carried_values_move_together() {
    let mut fibonacci = machine(|b| {
        Some(b.fold(0, b.param(I64), 1, &[b.index(1), b.index(0)], |_, last| vec![last[0] + last[1], last[0]])[1])
    });
    assert_eq!([0, 1, 10].map(|n| fibonacci.call("f", &[n]).unwrap()), [0, 1, 55]);
}

#[test]
fn runaway_programs_stop() {
    assert_eq!(cause(machine(|b| Some(b.call("f", &[], I64))).call("f", &[])), Fault::StackOverflow);
    let mut stepping = machine(|b| {
        b.for_range(0, 9, b.param(I64), |_| ());
        None
    });
    assert_eq!(cause(stepping.call("f", &[0])), Fault::BadStep(0));
    let unknown = machine(|b| Some(b.call("getenv", &[], I64))).call("f", &[]).unwrap_err();
    assert_eq!(unknown.to_string(), "in function `f`: there is no function `getenv` of 0 arguments");
}

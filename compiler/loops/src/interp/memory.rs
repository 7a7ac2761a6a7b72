//! Memory in which every pointer knows its allocation.
//!
//! Each allocation lies in the middle of its own huge window of addresses, so the upper bits of a pointer are the
//! allocation's number even after arithmetic has moved it outside.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use super::Fault;
use crate::Data;

const WINDOW_BITS: u32 = 40;
const LARGEST_ALLOCATION: usize = 1 << 34;
/// How many freed numbers wait before one is used again, so that a dangling pointer is almost surely caught.
const QUARANTINE: usize = 4096;

/// Fills memory that has not been written: NaN in every float type.
pub const POISON: u64 = u64::MAX;

/// Who made an allocation, and so who may free it.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Module,
    Caller,
    Heap,
    Stack,
}

enum Contents {
    Writable(Buffer),
    Constant(Buffer),
    Shared(Bytes),
    Function(usize),
}

/// Bytes aligned to 8.
struct Buffer {
    words: Vec<u64>,
    size: usize,
}

impl Buffer {
    fn new(size: usize, pattern: u64) -> Result<Buffer, Fault> {
        let mut words = Vec::new();
        if size > LARGEST_ALLOCATION || words.try_reserve_exact(size.div_ceil(8)).is_err() {
            return Err(Fault::OutOfMemory(size));
        }
        words.resize(size.div_ceil(8), pattern);
        Ok(Buffer { words, size })
    }

    fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.size]
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.size]
    }
}

#[derive(Default)]
pub struct Memory {
    allocations: Vec<Option<(Contents, Origin)>>,
    freed: VecDeque<usize>,
}

impl Memory {
    pub fn allocate(&mut self, size: usize, pattern: u64, origin: Origin) -> Result<u64, Fault> {
        Ok(self.add(Contents::Writable(Buffer::new(size, pattern)?), origin))
    }

    pub fn add_copy(&mut self, bytes: &[u8]) -> u64 {
        let mut buffer = Buffer { words: vec![0; bytes.len().div_ceil(8)], size: bytes.len() };
        buffer.bytes_mut().copy_from_slice(bytes);
        self.add(Contents::Writable(buffer), Origin::Caller)
    }

    pub fn add_shared(&mut self, bytes: Bytes) -> u64 {
        self.add(Contents::Shared(bytes), Origin::Caller)
    }

    pub fn add_data(&mut self, data: &Data) -> Result<u64, Fault> {
        let mut buffer = Buffer::new(data.size, 0)?;
        data.fill(buffer.bytes_mut());
        Ok(self.add(Contents::Constant(buffer), Origin::Module))
    }

    pub fn add_function(&mut self, index: usize) -> u64 {
        self.add(Contents::Function(index), Origin::Module)
    }

    fn add(&mut self, contents: Contents, origin: Origin) -> u64 {
        let reused = if self.freed.len() > QUARANTINE { self.freed.pop_front() } else { None };
        let number = reused.unwrap_or_else(|| {
            self.allocations.push(None);
            self.allocations.len() - 1
        });
        self.allocations[number] = Some((contents, origin));
        start_of(number)
    }

    pub fn free(&mut self, pointer: u64, origin: Origin) -> Result<(), Fault> {
        let (number, offset) = locate(pointer);
        let allocation = self.allocations.get_mut(number).filter(|_| offset == 0);
        allocation.and_then(|slot| slot.take_if(|(_, own)| *own == origin)).ok_or(Fault::BadPointer(pointer))?;
        self.freed.push_back(number);
        Ok(())
    }

    /// The index of the function at this address.
    pub fn function(&self, pointer: u64) -> Result<usize, Fault> {
        let (number, offset) = locate(pointer);
        match self.allocations.get(number) {
            Some(Some((Contents::Function(index), _))) if offset == 0 => Ok(*index),
            _ => Err(Fault::BadPointer(pointer)),
        }
    }

    /// The whole allocation that a pointer belongs to, and the pointer's offset in it.
    fn surroundings(&self, pointer: u64) -> Result<(&[u8], i64), Fault> {
        let (number, offset) = locate(pointer);
        match self.allocations.get(number) {
            Some(Some((Contents::Writable(buffer) | Contents::Constant(buffer), _))) => Ok((buffer.bytes(), offset)),
            Some(Some((Contents::Shared(bytes), _))) => Ok((bytes, offset)),
            _ => Err(Fault::BadPointer(pointer)),
        }
    }

    /// Reading nothing is allowed anywhere.
    pub fn read(&self, pointer: u64, len: usize) -> Result<&[u8], Fault> {
        if len == 0 {
            return Ok(&[]);
        }
        let (bytes, offset) = self.surroundings(pointer)?;
        Ok(&bytes[span(offset, len, bytes.len())?])
    }

    pub fn read_to_end(&self, pointer: u64) -> Result<&[u8], Fault> {
        let (bytes, offset) = self.surroundings(pointer)?;
        Ok(&bytes[span(offset, 0, bytes.len())?.start..])
    }

    /// Writing nothing is allowed anywhere.
    pub fn writable(&mut self, pointer: u64, len: usize) -> Result<&mut [u8], Fault> {
        let (number, offset) = locate(pointer);
        match self.allocations.get_mut(number) {
            _ if len == 0 => Ok(&mut []),
            Some(Some((Contents::Writable(buffer), _))) => {
                let span = span(offset, len, buffer.size)?;
                Ok(&mut buffer.bytes_mut()[span])
            }
            Some(Some(_)) => Err(Fault::ReadOnly),
            _ => Err(Fault::BadPointer(pointer)),
        }
    }

    pub fn write(&mut self, pointer: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.writable(pointer, bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }
}

/// The first window is left empty for the null pointer.
fn start_of(number: usize) -> u64 {
    ((number as u64).wrapping_add(1) << WINDOW_BITS) | (1 << (WINDOW_BITS - 1))
}

fn locate(pointer: u64) -> (usize, i64) {
    let number = ((pointer >> WINDOW_BITS) as usize).wrapping_sub(1);
    (number, pointer.wrapping_sub(start_of(number)) as i64)
}

fn span(offset: i64, len: usize, size: usize) -> Result<Range<usize>, Fault> {
    match usize::try_from(offset) {
        Ok(start) if start <= size && len <= size - start => Ok(start..start + len),
        _ => Err(Fault::OutOfBounds { offset, len, size }),
    }
}

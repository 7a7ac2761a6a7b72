//! Files that keep built programs. The cache only saves time, so no failure here is an error.
//!
//! A file is named after the hash of its key. It holds a size, a checksum and that many bytes, since drivers do not
//! survive being handed a damaged binary.

use kiln_loops::{Builder, Function, Linkage, Scalar, Val};

use super::choice::variable;
use super::state::Driver;

const HASH: &str = "opencl.hash";
const PATH_SIZE: usize = 4096;
const HEADER_SIZE: usize = 2 * size_of::<u64>();
/// What `mkstemp` fills in.
const DRAFT_SUFFIX: &str = ".XXXXXX";
/// Changes with the layout of a file.
const VERSION: i64 = 1;

/// The place in the cache for some key.
pub struct Entry<'t, 'b> {
    driver: Driver<'t, 'b>,
    key: Val<'b>,
    /// Empty if there is no cache.
    path: Val<'b>,
}

impl<'t, 'b> Entry<'t, 'b> {
    /// The entry whose key is some strings of bytes, each with its size.
    pub fn new(driver: Driver<'t, 'b>, key: impl Iterator<Item = [Val<'b>; 2]>) -> Self {
        let b = driver.b;
        let key = key.fold(b.index(VERSION), hash);
        let (path, room) = (b.alloca(PATH_SIZE), b.index(PATH_SIZE - DRAFT_SUFFIX.len()));
        path.store(b.int(Scalar::U8, 0));
        // A later variable overrides an earlier one.
        for (name, below) in [("HOME", "/.cache/kiln"), ("XDG_CACHE_HOME", "/kiln"), ("KILN_CACHE_DIR", "")] {
            let base = variable(driver, name);
            b.when(base.ne(0), || {
                let length = driver.print([path, room], &format!("%s{below}/opencl/%016lx"), &[base, key]);
                path.store_masked(b.int(Scalar::U8, 0), Some(length.ge(room)));
            });
        }
        Entry { driver, key, path }
    }

    /// Runs `body` on the bytes and their size, if the entry is there and whole.
    pub fn read(&self, body: impl FnOnce([Val<'b>; 2])) {
        let b = self.driver.b;
        let file = b.call("fopen", &[self.path, self.driver.text("rbe")], Scalar::Ptr);
        let read = |to, size| b.call("fread", &[to, b.index(1), size, file], Scalar::I64).eq(size);
        b.when(file.ne(0), || {
            let header = b.alloca(HEADER_SIZE);
            b.when(read(header, b.index(HEADER_SIZE)), || {
                let [size, checksum] = [0, 1].map(|word| header.element(Scalar::I64, word).load(Scalar::I64));
                with_memory(size, |bytes| {
                    b.when(read(bytes, size), || {
                        b.when(hash(self.key, [bytes, size]).eq(checksum), || body([bytes, size]))
                    });
                });
            });
            b.call("fclose", &[file], Scalar::I32);
        });
    }

    /// Replaces the entry at once, so that no other process reads a part of it. If the cache can be written, `make`
    /// gets a function to hand the bytes and their size to.
    pub fn write(&self, make: impl FnOnce(&dyn Fn([Val<'b>; 2]))) {
        const W_OK: i32 = 2;
        let (b, draft) = (self.driver.b, self.driver.b.alloca(PATH_SIZE));
        b.when(self.path.load(Scalar::U8).ne(0), || {
            let length = self.driver.print([draft, b.index(PATH_SIZE)], &format!("%s{DRAFT_SUFFIX}"), &[self.path]);
            self.make_folders(draft, length);
            let slash = b.call("strrchr", &[draft, self.driver.int(b'/')], Scalar::Ptr);
            slash.store(b.int(Scalar::U8, 0));
            let is_writable = b.call("access", &[draft, self.driver.int(W_OK)], Scalar::I32).eq(0);
            slash.store(b.int(Scalar::U8, b'/'.into()));
            // Making the bytes takes long, and an interrupt meanwhile must find no draft to leave behind.
            b.when(is_writable, || make(&|contents| self.store(draft, contents)));
        });
    }

    /// Writes a file that is named after the template `draft`, and renames it if it is whole.
    fn store(&self, draft: Val<'b>, [bytes, size]: [Val<'b>; 2]) {
        let b = self.driver.b;
        let header = b.alloca(HEADER_SIZE);
        header.store(size);
        header.element(Scalar::I64, 1).store(hash(self.key, [bytes, size]));
        let file = b.call("mkstemp", &[draft], Scalar::I32);
        b.when(file.ge(0), || {
            let write = |from, size| b.call("write", &[file, from, size], Scalar::I64).eq(size);
            let is_written = write(header, b.index(HEADER_SIZE)) & write(bytes, size);
            let is_whole = is_written & b.call("close", &[file], Scalar::I32).eq(0);
            let rename = || vec![b.call("rename", &[draft, self.path], Scalar::I32).eq(0)];
            let is_stored = b.branch(is_whole, rename, || vec![is_whole])[0];
            b.when(!is_stored, || _ = b.call("unlink", &[draft], Scalar::I32));
        });
    }

    /// Makes the folders that lead to a file, for this user alone.
    fn make_folders(&self, path: Val<'b>, length: Val<'b>) {
        let b = self.driver.b;
        b.for_range(1, length, 1, |at| {
            let byte = path.offset(at).load(Scalar::U8);
            b.when(byte.eq(i32::from(b'/')), || {
                path.offset(at).store(byte.like(0));
                b.call("mkdir", &[path, self.driver.int(0o700)], Scalar::I32);
                path.offset(at).store(byte);
            });
        });
    }
}

/// Runs `body`, which may not return, on `size` zeros, unless there is no memory for them.
pub fn with_memory<'b>(size: Val<'b>, body: impl FnOnce(Val<'b>)) {
    let b = size.builder();
    let memory = b.call("calloc", &[size, b.index(1)], Scalar::Ptr);
    b.when(memory.ne(0), || body(memory));
    b.call_void("free", &[memory]);
}

fn hash<'b>(seed: Val<'b>, [bytes, size]: [Val<'b>; 2]) -> Val<'b> {
    seed.builder().call(HASH, &[seed, bytes, size], Scalar::I64)
}

/// `(seed, bytes, size) -> hash`, by FNV-1a.
pub fn hash_function() -> Function {
    const PRIME: i64 = 0x100_0000_01b3;
    Builder::function(HASH, Linkage::Internal, |b| {
        let [seed, bytes, size] = [Scalar::I64, Scalar::Ptr, Scalar::I64].map(|ty| b.param(ty));
        let byte = |at| bytes.offset(at).load(Scalar::U8).cast(Scalar::I64);
        Some(b.fold(0, size, 1, &[seed], |at, hash| vec![(hash[0] ^ byte(at)) * PRIME])[0])
    })
}

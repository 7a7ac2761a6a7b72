//! The machines that a module may be written for.

use std::fmt;

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Architecture {
    /// 64-bit x86.
    X86_64,
    /// 64-bit Arm.
    Aarch64,
    /// 32-bit Arm microcontrollers with a floating-point unit.
    CortexM,
    /// 32-bit WebAssembly with SIMD.
    Wasm32,
}

/// What provides the functions that a module calls and does not define.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum System {
    /// Linux with glibc.
    Linux,
    /// macOS 11 or later.
    MacOs,
    /// Windows 7 or later, with its C runtime.
    Windows,
    /// A JavaScript loader.
    Web,
    /// Nothing.
    Freestanding,
}

impl System {
    /// Whether a program can start threads.
    pub fn has_threads(self) -> bool {
        !matches!(self, System::Web | System::Freestanding)
    }
}

/// An architecture and a system that go together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Platform {
    name: &'static str,
    /// LLVM's triple for it.
    pub triple: &'static str,
    /// Its instruction set.
    pub architecture: Architecture,
    /// Its system.
    pub system: System,
}

macro_rules! platforms {
    ($($name:literal, $triple:literal, $architecture:ident, $system:ident;)*) => {
        &[$(Platform { name: $name, triple: $triple, architecture: Architecture::$architecture, system: System::$system }),*]
    };
}

impl Platform {
    /// Every one that kiln compiles for.
    pub const ALL: &[Platform] = platforms! {
        "x86_64-linux-gnu", "x86_64-unknown-linux-gnu", X86_64, Linux;
        "aarch64-linux-gnu", "aarch64-unknown-linux-gnu", Aarch64, Linux;
        "x86_64-apple-darwin", "x86_64-apple-macosx11.0.0", X86_64, MacOs;
        "aarch64-apple-darwin", "arm64-apple-macosx11.0.0", Aarch64, MacOs;
        "x86_64-windows-msvc", "x86_64-pc-windows-msvc", X86_64, Windows;
        "x86_64-windows-gnu", "x86_64-pc-windows-gnu", X86_64, Windows;
        "wasm32", "wasm32-unknown-unknown", Wasm32, Web;
        "x86_64-none", "x86_64-unknown-none-elf", X86_64, Freestanding;
        "thumbv7em-none-eabihf", "thumbv7em-unknown-none-eabihf", CortexM, Freestanding;
    };

    /// The one that a target triple names, with or without a vendor.
    pub fn of(triple: &str) -> Option<Platform> {
        let without_vendor = match triple.splitn(3, '-').collect::<Vec<_>>()[..] {
            [architecture, _, system] => format!("{architecture}-{system}"),
            _ => triple.into(),
        };
        Platform::ALL.iter().copied().find(|it| [it.name, it.triple].contains(&triple) || it.name == without_vendor)
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_vendor_is_optional() {
        let name = |triple| Platform::of(triple).map(|platform| platform.name);
        for triple in ["x86_64-linux-gnu", "x86_64-pc-linux-gnu", "x86_64-unknown-linux-gnu"] {
            assert_eq!(name(triple), Some("x86_64-linux-gnu"));
        }
        assert_eq!(name("wasm32-unknown-unknown"), Some("wasm32"));
        assert_eq!(
            ["", "x86_64", "x86_64-linux-musl", "wasm32-wasip1", "wasm32-unknown-emscripten"].map(name),
            [None; 5]
        );
    }
}

//! Dot products of narrow lanes.

use kiln_loops::BinaryOp;
use kiln_loops::Scalar::{self, F32, I8, I16, I32, U8, U32};

use super::Emitter;
use super::values::{Value, width};
use crate::Result;

impl<'c> Emitter<'c, '_> {
    pub fn dot(&self, sum: Value<'c>, a: Value<'c>, b: Value<'c>) -> Result<Value<'c>> {
        let args = [sum, a, b];
        let vnni =
            if self.has("avx512vnni") && self.has("avx512vl") { Some(512) } else { self.has("avxvnni").then_some(256) };
        match (a.ty.scalar, b.ty.scalar, vnni) {
            _ if sum.ty.scalar == F32 => self.bfloat_dot(&args),
            (I32, I32, _) => self.binary(BinaryOp::Add, sum, self.binary(BinaryOp::Mul, a, b)?),
            _ if !Self::fills_registers(sum.ty) => self.dot_of_wider_lanes(sum, a, b),
            (I8, U8, _) | (U8, I8, _) if self.has("dotprod") && !self.has("i8mm") => self.mixed_neon_dot(sum, a, b),
            (I8, U8, _) => self.dot(sum, b, a),
            (U8, I8, Some(widest)) => self.vnni_dot("vpdpbusd", widest, &args),
            (I16, I16, Some(widest)) => self.vnni_dot("vpdpwssd", widest, &args),
            (I16, I16, None) if self.is_x86() || self.has("simd128") => self.pairwise_dot(&args),
            (I8, I8, _) if self.has("dotprod") => self.neon_dot("sdot", &args),
            (U8, U8, _) if self.has("dotprod") => self.neon_dot("udot", &args),
            (U8, I8, _) if self.has("i8mm") => self.neon_dot("usdot", &args),
            _ => self.dot_of_wider_lanes(sum, a, b),
        }
    }

    fn bfloat_dot(&self, args: &[Value<'c>; 3]) -> Result<Value<'c>> {
        if self.has("bf16") && Self::fills_registers(args[0].ty) {
            return self.by_register(128, args, &|_, args| {
                let overloads = [args[0].llvm.get_type(), self.context.bf16_type().vec_type(8).into()];
                self.instruction("llvm.aarch64.neon.bfdot", &overloads, args)
            });
        }
        let product = |rise: i64| {
            let widened = |x: Value<'c>| {
                let raised = self.immediate(BinaryOp::Shl, self.bitcast(x, U32)?, rise)?;
                self.bitcast(self.immediate(BinaryOp::And, raised, 0xffff_0000)?, F32)
            };
            self.binary(BinaryOp::Mul, widened(args[1])?, widened(args[2])?)
        };
        self.binary(BinaryOp::Add, args[0], self.binary(BinaryOp::Add, product(16)?, product(0)?)?)
    }

    /// Two dot products of signed lanes that are twice as wide: one of the even lanes and one of the odd.
    fn dot_of_wider_lanes(&self, sum: Value<'c>, a: Value<'c>, b: Value<'c>) -> Result<Value<'c>> {
        let (size, bits) = (2 * a.ty.scalar.size(), width(a.ty.scalar) as i64);
        [bits, 0].into_iter().try_fold(sum, |sum, rise| {
            let extend = |x: Value<'c>| {
                let pairs = self.bitcast(x, Scalar::integer(size, x.ty.scalar.is_signed()))?;
                let lanes = self.immediate(BinaryOp::Shr, self.immediate(BinaryOp::Shl, pairs, rise)?, bits)?;
                self.cast(lanes, Scalar::integer(size, true))
            };
            self.dot(sum, extend(a)?, extend(b)?)
        })
    }

    /// Flipping the top bit gives `b` the type of `a`, and adds to it what that bit alone is worth in that type. The
    /// correction depends only on `a`, so a row of a tile shares it.
    fn mixed_neon_dot(&self, sum: Value<'c>, a: Value<'c>, b: Value<'c>) -> Result<Value<'c>> {
        let top_bit = self.int(a.ty, 0x80);
        let flipped = self.binary(BinaryOp::Xor, self.bitcast(b, a.ty.scalar)?, top_bit)?;
        let excess = self.dot(self.zero(sum.ty), a, top_bit)?;
        self.dot(self.binary(BinaryOp::Sub, sum, excess)?, a, flipped)
    }

    fn vnni_dot(&self, mnemonic: &str, widest: usize, args: &[Value<'c>]) -> Result<Value<'c>> {
        self.by_register(widest, args, &|bits, args| {
            self.instruction(&format!("llvm.x86.avx512.{mnemonic}.{bits}"), &[], args)
        })
    }

    fn pairwise_dot(&self, args: &[Value<'c>]) -> Result<Value<'c>> {
        let widest = [("avx512bw", 512), ("avx2", 256)].into_iter().find(|(feature, _)| self.has(feature));
        self.by_register(widest.map_or(128, |(_, bits)| bits), args, &|bits, args| {
            let name = match bits {
                512 => "llvm.x86.avx512.pmaddw.d.512",
                256 => "llvm.x86.avx2.pmadd.wd",
                _ if self.is_x86() => "llvm.x86.sse2.pmadd.wd",
                _ => "llvm.wasm.dot",
            };
            let products = self.call_intrinsic(name, &[], &[args[1].llvm, args[2].llvm])?;
            self.binary(BinaryOp::Add, args[0], Value::returned(products, args[0].ty))
        })
    }

    fn neon_dot(&self, mnemonic: &str, args: &[Value<'c>]) -> Result<Value<'c>> {
        self.by_register(128, args, &|_, args| {
            let overloads = [args[0].llvm.get_type(), args[1].llvm.get_type()];
            self.instruction(&format!("llvm.aarch64.neon.{mnemonic}"), &overloads, args)
        })
    }
}

//! The instructions that hot code becomes.

use itertools::{Itertools, iproduct};
use kiln_llvm::{Cpu, emit_assembly, emit_llvm};
use kiln_loops::Scalar::{self, Bool, F32, I8, I16, I32, I64, Ptr, U8};
use kiln_loops::{Builder, Function, Linkage, Val, math};

use crate::{AARCH64, X86_64, module_of};

fn assembly(triple: &str, cpu: &str, function: Function) -> String {
    emit_assembly(&module_of([function]), &Cpu::named(triple, cpu).unwrap()).unwrap()
}

/// The lines of the first innermost loop.
fn inner_loop(assembly: &str) -> Vec<&str> {
    let lines = assembly.lines().map(str::trim).collect_vec();
    let body = lines.iter().enumerate().find_map(|(end, line)| {
        let label = format!("{}:", line.split_whitespace().last()?);
        lines[..end].iter().position(|line| line.starts_with(&label)).map(|start| &lines[start + 1..=end])
    });
    body.unwrap_or_else(|| panic!("no loop in {assembly}")).to_vec()
}

fn count(lines: &[&str], text: &str) -> usize {
    lines.iter().filter(|line| line.contains(text)).count()
}

/// A product of `rows` rows by four vectors, in which `step` updates a sum from a splat word and a vector of words.
fn tile(
    rows: usize,
    lanes: usize,
    word: Scalar,
    step: impl for<'b> Fn(Val<'b>, Val<'b>, Val<'b>) -> Val<'b>,
) -> Function {
    Builder::function("tile", Linkage::Kernel, |b| {
        let [left, right, out] = [(); 3].map(|()| b.param(Ptr));
        let (depth, stride, vector) = (b.param(I64), b.param(I64), word.x(lanes));
        let sums = b.fold(0, depth, 1, &vec![b.int(vector, 0); rows * 4], |k, sums| {
            let columns = (0..4).map(|column| right.element(word, (k * 4 + column) * lanes).load(vector)).collect_vec();
            let factors = (0..rows).map(|row| left.element(word, stride * row + k).load(word).splat(lanes));
            iproduct!(factors, columns).zip(sums).map(|((a, b), &sum)| step(sum, a, b)).collect()
        });
        sums.iter().enumerate().for_each(|(index, &sum)| out.element(word, index * lanes).store(sum));
        None
    })
}

/// A loop that stores a vector made from a pointer and the count of elements left.
fn map(body: impl for<'b> Fn(Val<'b>, Val<'b>) -> Val<'b>) -> Function {
    Builder::function("map", Linkage::Kernel, |b| {
        let (from, to, len) = (b.param(Ptr), b.param(Ptr), b.param(I64));
        b.for_range(0, len, 16, |i| to.element(F32, i).store(body(from.element(F32, i), len - i)));
        None
    })
}

#[test]
fn a_matrix_tile_stays_in_registers() {
    for cpu in ["znver5", "skylake-avx512"] {
        let text = assembly(X86_64, cpu, tile(6, 16, F32, |sum, a, b| a.mul_add(b, sum)));
        let body = inner_loop(&text);
        let counts = ["vfmadd231ps", "vbroadcastss", "vmovups", "zmm", "rsp"].map(|text| count(&body, text));
        assert_eq!(counts, [24, 6, 4, 34, 0], "{text}");
    }
    let text = assembly(AARCH64, "generic", tile(6, 4, F32, |sum, a, b| a.mul_add(b, sum)));
    assert_eq!(["fmla", "[sp"].map(|mnemonic| count(&inner_loop(&text), mnemonic)), [24, 0], "{text}");
}

#[test]
fn a_truncating_store_of_one_lane_writes_only_the_narrow_element() {
    for (narrow, suffix) in [(I16, 'w'), (I8, 'b')] {
        let function = Builder::function("store", Linkage::Kernel, |b| {
            let (from, to) = (b.param(Ptr), b.param(Ptr));
            let wide = from.load(I32.x(16));
            to.store_masked((wide * wide).cast(narrow), Some(b.lanes_below(16, 1)));
            None
        });
        let text = assembly(X86_64, "znver5", function);
        let stores = text.lines().filter(|line| line.contains(", (%rsi)")).collect_vec();
        let is_narrow = |line: &str| line.split_whitespace().next().is_some_and(|it| it.ends_with(suffix));
        assert!(matches!(stores[..], [only] if is_narrow(only)), "{text}");
    }
}

#[test]
fn dot_uses_what_the_cpu_has() {
    let cases = [
        (X86_64, "znver5", 16, [U8, I8], "vpdpbusd"),
        (X86_64, "znver5", 16, [I16, I16], "vpdpwssd"),
        (X86_64, "alderlake", 8, [I8, U8], "vpdpbusd"),
        (X86_64, "haswell", 8, [I16, I16], "vpmaddwd"),
        (AARCH64, "neoverse-n1", 4, [I8, I8], "sdot"),
        (AARCH64, "neoverse-n1", 4, [U8, U8], "udot"),
        (AARCH64, "neoverse-v1", 4, [U8, I8], "usdot"),
    ];
    for (triple, cpu, lanes, [left, right], mnemonic) in cases {
        let text =
            assembly(triple, cpu, tile(2, lanes, I32, |sum, a, b| sum.add_dot(a.bitcast(left), b.bitcast(right))));
        assert_eq!(count(&inner_loop(&text), mnemonic), 8, "{text}");
    }
    // Without `usdot`, each of the two rows takes one more.
    let text = assembly(AARCH64, "neoverse-n1", tile(2, 4, I32, |sum, a, b| sum.add_dot(a.bitcast(U8), b.bitcast(I8))));
    assert_eq!(count(&inner_loop(&text), "udot"), 10, "{text}");
}

#[test]
fn activations_are_short() {
    let relu6: fn(Val) -> Val = |x| x.max(0).min(6);
    let functions = [(relu6, 2), (math::exp, 12), (math::sigmoid, 15), (math::tanh, 15), (math::erf, 17)];
    for (function, budget) in functions {
        let text = assembly(X86_64, "znver5", map(|from, _| function(from.load(F32.x(16)))));
        let body = inner_loop(&text);
        assert!(count(&body, "zmm") - count(&body, "vmov") <= budget, "{text}");
    }
}

#[test]
fn masks_take_no_branch() {
    let padded = map(|from, _| from.load_masked(F32.x(16), Some(from.offset(-1).load(Bool))));
    let text = assembly(X86_64, "znver5", padded);
    assert_eq!(["cmov", "%k", ".LBB"].map(|part| count(&inner_loop(&text), part)), [1, 0, 1], "{text}");

    let tail = map(|from, left| from.load_masked(F32.x(16), Some(left.builder().lanes_below(16, left))));
    let text = assembly(X86_64, "znver5", tail);
    assert_eq!(["vpcmp", "{z}", ".LBB"].map(|part| count(&inner_loop(&text), part)), [1, 1, 1], "{text}");
}

#[test]
fn only_kernels_use_the_cpu() {
    let function = |linkage| Function { linkage, ..map(|from, _| from.load(F32.x(16)).floor()) };
    assert!(assembly(X86_64, "znver5", function(Linkage::Kernel)).contains("vrndscaleps"));
    let portable = assembly(X86_64, "znver5", function(Linkage::Exported));
    assert!(!portable.contains("\tv") && !portable.contains("call"), "{portable}");
}

#[test]
fn llvm_is_promised_only_that_kernel_pointers_are_distinct() {
    let ir = emit_llvm(&module_of([map(|from, _| math::exp(from.load(F32.x(16))))]), &Cpu::host()).unwrap();
    assert_eq!(ir.matches("ptr noalias").count(), 2, "{ir}");
    assert!(["inbounds", " fast ", "nnan", "reassoc"].iter().all(|promise| !ir.contains(promise)), "{ir}");
}

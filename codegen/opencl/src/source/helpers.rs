//! Definitions for what the loop IR has and OpenCL C lacks. Each method adds one, unless it is there, and names it.

use kiln_loops::{BinaryOp, Scalar, Type};

use super::Unit;
use super::term::{Term, name};
use super::value::Space;

/// The name of what [`Unit::enable_doubles`] adds.
pub const DOUBLES: &str = "cl_khr_fp64";

impl Unit<'_> {
    pub fn enable_doubles(&mut self) {
        self.helper(DOUBLES.into(), |extension| {
            format!(
                "#ifndef {extension}\n\
                 #error \"this library was compiled for a device with double; compile it for this one\"\n\
                 #endif\n\
                 #pragma OPENCL EXTENSION {extension} : enable\n"
            )
        });
    }

    /// A struct whose member `lanes` is a vector that is aligned only as its elements are.
    pub fn unaligned(&mut self, ty: Type) -> String {
        let (vector, alignment) = (name(ty), ty.scalar.size());
        self.helper(format!("unaligned_{vector}"), |helper| {
            format!("typedef struct __attribute__((packed, aligned({alignment}))) {{ {vector} lanes; }} {helper};\n")
        })
    }

    /// [`BinaryOp::Div`] or [`BinaryOp::Rem`] on integers, for any divisor.
    pub fn division(&mut self, op: BinaryOp, ty: Type) -> String {
        let (t, [zero, one, minus_one]) = (name(ty), [0, 1, u64::MAX].map(|bits| Term::literal(ty, bits)));
        let a = Term::simple("a");
        // Dividing by -1 is negating, which wraps where division traps.
        let (dividend, divisor) = match ty.scalar.is_signed() {
            true => (
                format!("(b == {minus_one} ? {} : a)", Term::wrapping(ty, &zero, "-", &a)),
                format!("((b == {zero}) | (b == {minus_one}) ? {one} : b)"),
            ),
            false => (a.to_string(), format!("(b == {zero} ? {one} : b)")),
        };
        let (verb, result) = match op {
            BinaryOp::Div => ("quotient", format!("b == {zero} ? {zero} : {dividend} / {divisor}")),
            _ => ("remainder", format!("a % {divisor}")),
        };
        self.helper(format!("{verb}_{t}"), |helper| {
            format!("static {t} {helper}({t} a, {t} b)\n{{\n    return {result};\n}}\n")
        })
    }

    /// [`BinaryOp::Scale`], as two multiplications by powers of two.
    pub fn scale(&mut self, ty: Type) -> String {
        let (t, bits) = (name(ty), name(Scalar::integer(ty.scalar.size(), false).x(ty.lanes)));
        // The sum's last place is 1, so its low bits show the exponent plus twice the bias.
        let (offset, shift) = if ty.scalar == Scalar::F32 { ("0x1p23f + 254", 23) } else { ("0x1p52 + 2046", 52) };
        self.helper(format!("scale_{t}"), |helper| {
            format!(
                "static {t} {helper}({t} a, {t} b)\n{{\n    \
                     {bits} both = as_{bits}(b + ({offset})) & 0xfff, first = both >> 1;\n    \
                     return a * as_{t}(first << {shift}) * as_{t}((both - first) << {shift});\n\
                 }}\n"
            )
        })
    }

    /// `(elements, mask) -> vector`
    pub fn masked_load(&mut self, ty: Type, space: Space) -> String {
        let (t, [element, mask]) = (name(ty), [ty.scalar.into(), Scalar::Bool.x(ty.lanes)].map(name));
        let lanes = each_lane(ty, |lane| format!("lanes.s{lane:x} = from[{lane}]"));
        let body = with_x86(ty, format!("    {t} lanes = 0;\n{lanes}    return lanes;\n"), |X86 { load, .. }| {
            format!("return as_{t}({load});")
        });
        self.helper(format!("load_{space}_{t}"), |helper| {
            format!("static {t} {helper}({space} {element} *from, {mask} mask)\n{{\n{body}}}\n")
        })
    }

    /// `(elements, vector, mask)`
    pub fn masked_store(&mut self, ty: Type, space: Space) -> String {
        let (t, [element, mask]) = (name(ty), [ty.scalar.into(), Scalar::Bool.x(ty.lanes)].map(name));
        let lanes = each_lane(ty, |lane| format!("to[{lane}] = lanes.s{lane:x}"));
        let body = with_x86(ty, lanes, |X86 { store, .. }| format!("{store};"));
        self.helper(format!("store_{space}_{t}"), |helper| {
            format!("static void {helper}({space} {element} *to, {t} lanes, {mask} mask)\n{{\n{body}}}\n")
        })
    }

    /// `(address, level)`. OpenCL's own `prefetch` does nothing on PoCL, and may not be given any address.
    pub fn prefetch(&mut self) -> String {
        self.helper("PREFETCH".into(), |helper| {
            format!(
                "#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))\n\
                 #define {helper}(address, level) __builtin_prefetch((void *)(size_t)(address), 0, 4 - level)\n\
                 #else\n\
                 #define {helper}(address, level)\n\
                 #endif\n"
            )
        })
    }

    fn helper(&mut self, name: String, definition: impl FnOnce(&str) -> String) -> String {
        self.helpers.entry(name.clone()).or_insert_with(|| definition(&name));
        name
    }
}

fn each_lane(ty: Type, statement: impl Fn(usize) -> String) -> String {
    (0..ty.lanes).map(|lane| format!("    if (mask.s{lane:x}) {};\n", statement(lane))).collect()
}

/// The masked accesses of x86, as Clang offers them to CPU devices. No compiler finds them in code for single lanes.
struct X86 {
    load: String,
    store: String,
}

/// A body that is one `statement` where the processor has an instruction for it, and `portable` elsewhere.
fn with_x86(ty: Type, portable: String, statement: impl FnOnce(X86) -> String) -> String {
    let (feature, bits, register, load, store) = match (ty.scalar.size(), ty.lanes) {
        (4, 16) => (
            "__AVX512DQ__",
            "ushort bits = __builtin_ia32_cvtd2mask512(mask)",
            'r',
            "loadups512_mask((float *)(size_t)from, (float16)(0.0f), bits)",
            "storeups512_mask((float *)(size_t)to, as_float16(lanes), bits)",
        ),
        (4, 8) => (
            "__AVX__",
            "int8 bits = mask",
            'x',
            "maskloadps256((void *)(size_t)from, bits)",
            "maskstoreps256((void *)(size_t)to, bits, as_float8(lanes))",
        ),
        _ => return portable,
    };
    let [load, store] = [load, store].map(|call| format!("__builtin_ia32_{call}"));
    // The empty assembly hides the mask: LLVM 15 crashes on narrowing an access whose upper lanes it knows to be off.
    let native =
        format!("    {bits};\n    __asm__(\"\" : \"+{register}\"(bits));\n    {}\n", statement(X86 { load, store }));
    format!("#if defined(__clang__) && defined({feature})\n{native}#else\n{portable}#endif\n")
}

//! Declarations, their attributes, and calls.

use inkwell::GlobalVisibility;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::types::{BasicType, FunctionType};
use inkwell::values::FunctionValue;
use itertools::Itertools;
use kiln_loops::{Callee, Data, Function, Linkage, Scalar, System, Type};

use super::Emitter;
use super::values::{Value, llvm_type};
use crate::Result;
use crate::compile::Compilation;

/// Declares a function that is about to get its body.
pub fn define<'c>(
    context: &'c Context,
    module: &Module<'c>,
    unit: &Compilation,
    source: &Function,
) -> FunctionValue<'c> {
    const ASYNCHRONOUS: u64 = 2;
    let function = declare(context, module, unit, source);
    let add = |attribute| function.add_attribute(AttributeLoc::Function, attribute);
    add(attribute(context, "nounwind", 0));
    let system = unit.platform.system;
    if !matches!(system, System::Web | System::Freestanding) {
        // Profilers and debuggers walk the stack by these tables.
        add(attribute(context, "uwtable", ASYNCHRONOUS));
    }
    // LLVM must not trade a call of the C library for one that the stub lacks.
    add(context.create_string_attribute("no-builtins", ""));
    match system {
        System::Linux | System::MacOs => add(context.create_string_attribute("probe-stack", "inline-asm")),
        // An interrupt would overwrite what lies below the stack pointer.
        System::Freestanding => add(attribute(context, "noredzone", 0)),
        System::Web if source.linkage == Linkage::Exported => {
            add(context.create_string_attribute("wasm-export-name", &source.name))
        }
        System::Web | System::Windows => {}
    }
    if let Some(extension) = source.result().and_then(|ty| extension(context, ty)) {
        function.add_attribute(AttributeLoc::Return, extension);
    }
    if source.linkage == Linkage::Kernel {
        let target = &unit.targets[source.cpu];
        add(context.create_string_attribute("target-cpu", &target.name));
        add(context.create_string_attribute("target-features", &target.feature_string));
        add(context.create_string_attribute("prefer-vector-width", "512"));
        add(context.create_string_attribute("min-legal-vector-width", "512"));
        for index in function.get_param_iter().positions(|param| param.is_pointer_value()) {
            function.add_attribute(AttributeLoc::Param(index as u32), attribute(context, "noalias", 0));
        }
    }
    function
}

/// Private functions are hidden, not local, since their callers may be compiled in another group.
fn declare<'c>(context: &'c Context, module: &Module<'c>, unit: &Compilation, source: &Function) -> FunctionValue<'c> {
    let name = unit.symbols.name(&source.name);
    module.get_function(name).unwrap_or_else(|| {
        let params = source.body.params.iter().map(|&param| source.type_of(param));
        let function = module.add_function(name, signature(context, params, source.result()), None);
        if source.linkage != Linkage::Exported {
            function.as_global_value().set_visibility(GlobalVisibility::Hidden);
        }
        function
    })
}

fn signature(context: &Context, params: impl Iterator<Item = Type>, result: Option<Type>) -> FunctionType<'_> {
    let params = params.map(|ty| llvm_type(context, ty).into()).collect_vec();
    match result {
        Some(ty) => llvm_type(context, ty).fn_type(&params, false),
        None => context.void_type().fn_type(&params, false),
    }
}

fn attribute(context: &Context, name: &str, value: u64) -> Attribute {
    context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), value)
}

/// C compilers expect arguments and results narrower than `int` to be extended.
fn extension(context: &Context, ty: Type) -> Option<Attribute> {
    (ty.size() < 4).then(|| attribute(context, if ty.scalar.is_signed() { "signext" } else { "zeroext" }, 0))
}

impl<'c> Emitter<'c, '_> {
    /// The address of a function or of data in the module.
    pub fn address(&self, name: &str) -> Value<'c> {
        let global = match self.unit.symbols.get(name).and_then(|symbol| symbol.function) {
            Some(function) => declare(self.context, self.module, self.unit, function).as_global_value(),
            None => {
                let name = self.unit.symbols.name(name);
                self.module.get_global(name).unwrap_or_else(|| {
                    let data = self.module.add_global(self.context.i8_type().array_type(0), None, name);
                    data.set_constant(true);
                    data.set_visibility(GlobalVisibility::Hidden);
                    data.set_alignment(Data::ALIGNMENT as u32);
                    data
                })
            }
        };
        Value::new(global.as_pointer_value(), Scalar::Ptr)
    }

    /// A function of the system.
    fn import(&self, name: &str, ty: FunctionType<'c>) -> FunctionValue<'c> {
        self.module.get_function(name).unwrap_or_else(|| {
            let function = self.module.add_function(name, ty, None);
            if self.unit.platform.system == System::Web {
                // Any other undefined symbol is one that LLVM made up, and stays an error of the linker.
                let import = self.context.create_string_attribute("wasm-import-name", name);
                function.add_attribute(AttributeLoc::Function, import);
            }
            function
        })
    }

    pub fn call(&self, callee: &Callee, args: &[Value<'c>], result: Option<Type>) -> Result<Option<Value<'c>>> {
        let typed = |args: &[Value], result| signature(self.context, args.iter().map(|arg| arg.ty), result);
        let (ty, pointer, args) = match callee {
            Callee::Indirect => (typed(&args[1..], result), args[0].llvm.into_pointer_value(), &args[1..]),
            Callee::Named(name) => match self.unit.symbols.get(name).and_then(|symbol| symbol.function) {
                Some(function) => (typed(args, function.result()), self.address(name).llvm.into_pointer_value(), args),
                None => {
                    let ty = typed(args, result);
                    (ty, self.import(name, ty).as_global_value().as_pointer_value(), args)
                }
            },
        };
        let operands = args.iter().map(|arg| arg.llvm.into()).collect_vec();
        let call = self.builder.build_indirect_call(ty, pointer, &operands, "")?;
        for (index, arg) in args.iter().enumerate() {
            if let Some(extension) = extension(self.context, arg.ty) {
                call.add_attribute(AttributeLoc::Param(index as u32), extension);
            }
        }
        Ok(result.map(|ty| Value::returned(call, ty)))
    }
}

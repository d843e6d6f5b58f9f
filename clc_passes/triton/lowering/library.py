"""Builds the LLVM IR library that Triton links into a kernel.

Triton's IR cannot hold nvvm or llvm ops. So each step of a scheduler that needs them becomes a
function here, and the kernel calls it.
"""

import re

from ...compiler import backend
from ...frontend import STATE_ALIGNMENT, create_state_global
from ...hardware.targets import Target
from ...ir.bindings import UPSTREAM, Context, Operation, unwrapped
from ...ir.builder import Builder, Expr, Exprs
from ...ir.traversal import descendants
from .spellings import spell_for_triton

LIBRARY_NAME = "clc"
"""Triton's AMD back end links a library only if its name is part of a called symbol."""
_STEP_PREFIX = f"__{LIBRARY_NAME}_"
STATE_SYMBOL = "__clc_state"

_TRITON_SHARED = "@global_smem"
_TRIPLES = {"nvidia": "nvptx64-nvidia-cuda", "amd": "amdgcn-amd-amdhsa"}
_TO_LLVM = "convert-scf-to-cf,convert-math-to-llvm,convert-arith-to-llvm,convert-cf-to-llvm"

# Caches the translation to LLVM IR by its input, since most kernels have the same steps.
_translated: dict[tuple[str, str], str] = {}
_MAX_TRANSLATED = 256


class Library:
    def __init__(self, context: Context, target: Target) -> None:
        location = UPSTREAM.ir.Location.unknown(context)
        self._module = UPSTREAM.ir.Module.create(location)
        self._builder = Builder(location, UPSTREAM.ir.InsertionPoint(self._module.body))
        self._target = target
        self._function_count = 0

    def declare_state(self, byte_count: int) -> None:
        """Declare the scheduler's shared memory, to which `place_state` later gives an address."""
        create_state_global(self._builder, STATE_SYMBOL, byte_count, "external")

    def add(
        self, name: str, holder: Operation, captured: Exprs, results: Exprs, only_reads: bool
    ) -> str:
        """Copy the ops in `holder` into a new function, and return its name.

        The function takes `captured`, and returns up to two `results` packed in an i64. With
        `only_reads`, ops that exist only for their side effects are left out.
        """
        builder = self._builder
        symbol = f"{_STEP_PREFIX}{name}_{self._function_count}"
        self._function_count += 1
        types = [it.type for it in captured]
        function = builder.op(
            "llvm.func",
            regions=1,
            sym_name=builder.string(symbol),
            function_type=f"!llvm.func<i64 ({', '.join(map(str, types))})>",
            always_inline="unit",
            convergent="unit",
        )
        body = builder.block(function, types)
        with builder.at(holder.regions[0].blocks[0]):
            packed = builder.const(0, "i64")
            for half, result in enumerate(results):
                packed |= Expr(builder, result.value).to("i64") << 32 * half
            end = builder.op("llvm.return", [packed])
        copy = holder.clone(UPSTREAM.ir.InsertionPoint(body)).operation
        end.erase()
        arguments = dict(zip((it.value for it in captured), unwrapped(body.arguments), strict=True))
        for op in descendants(copy):
            for index, operand in enumerate(unwrapped(op.operands)):
                if operand in arguments:
                    op.operands[index] = arguments[operand]
        if only_reads:
            for op in filter(_has_only_side_effect, descendants(copy)):
                op.erase()
        with builder.at(body):
            builder.move_here([op.operation for op in copy.regions[0].blocks[0].operations])
        copy.erase()
        return symbol

    def llvm_ir(self) -> str | None:
        """The library's text, or None if no step was outlined."""
        if not self._function_count:
            return None
        module = self._module.operation
        key = self._target.vendor, module.get_asm(print_generic_op_form=True)
        if (text := _translated.get(key)) is None:
            if len(_translated) >= _MAX_TRANSLATED:
                _translated.clear()
            text = _translated[key] = _translate(module, self._target)
        return text


def _has_only_side_effect(op: Operation) -> bool:
    assert op.name not in ("llvm.atomicrmw", "llvm.cmpxchg"), "an atomic cannot be repeated"
    return not len(op.results) and not op.name.startswith(("scf.", "llvm.return"))


def _translate(module: Operation, target: Target) -> str:
    spell_for_triton(module, target)
    backend.run_pipeline(module, f"strip-debuginfo,{_TO_LLVM}")
    text = backend.llvm_ir(module, _TRIPLES[target.vendor])
    # Triton's older LLVM cannot parse the newest attributes. It knows an intrinsic's anyway.
    text = re.sub(r"^(declare .*) #\d+$", r"\1", text, flags=re.M)
    return re.sub(r"^(attributes #\d+ = \{ (?!alwaysinline)|!).*\n", "", text, flags=re.M)


def state_offset(shared_bytes: int) -> int:
    """The offset of the scheduler's shared memory, after the kernel's own `shared_bytes`.

    As a static variable it would come first, and move Triton's buffers off their alignment.
    """
    return -(-shared_bytes // STATE_ALIGNMENT) * STATE_ALIGNMENT


def place_state(llvm_ir: str, offset: int) -> str:
    declaration = f"{_TRITON_SHARED} = external addrspace(3) global [0 x i8], align 16\n"
    if f"\n{_TRITON_SHARED} = " in llvm_ir:
        declaration = ""
    llvm_ir = re.sub(rf"^@{STATE_SYMBOL} = .*\n", declaration, llvm_ir, flags=re.M)
    address = f"getelementptr (i8, ptr addrspace(3) {_TRITON_SHARED}, i32 {offset})"
    return re.sub(rf"@{STATE_SYMBOL}\b", address, llvm_ir)

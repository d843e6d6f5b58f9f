"""Reads a lowered kernel's `Signature`, which is all that a launcher needs."""

from typing import Any

from ..contract.signature import (
    ELEMENT_TYPES,
    MemrefParameter,
    Parameter,
    PointerParameter,
    ScalarParameter,
    Signature,
)
from ..ir.bindings import Operation, Value, bindings_of
from ..ir.symbols import symbol_name
from ..ir.traversal import attribute
from . import kernel as kernel_ops
from .addresses import is_shared


def signature_of(kernel: Operation) -> Signature:
    convention = kernel_ops.convention_of(kernel)
    arguments = kernel_ops.parameters(kernel)
    count = len(arguments) - len(convention.parameters)
    argument_attributes = attribute(kernel, "arg_attrs") or [{}] * count
    return Signature(
        symbol_name(kernel),
        tuple(_parameter(arguments[i], argument_attributes[i]) for i in range(count)),
        kernel_ops.block_size(kernel),
        kernel_ops.cluster_size(kernel),
        kernel_ops.dynamic_shared_memory(kernel),
        convention,
    )


def _parameter(argument: Value, attributes: Any) -> Parameter | str:
    ir = bindings_of(argument).ir
    type_, name = argument.type, str(argument.type)
    if name in ELEMENT_TYPES:
        return ScalarParameter(name)
    for in_place in ("llvm.byval", "llvm.byref"):
        if in_place in attributes:
            return f"{name} {{{in_place}}}"
    if is_shared(argument):
        return name
    if name in ("!llvm.ptr", "!llvm.ptr<1>"):
        return PointerParameter(name, _alignment(argument, attributes))
    if not isinstance(type_, ir.MemRefType) or str(type_.element_type) not in ELEMENT_TYPES:
        return name
    strides, offset = None, 0
    if isinstance(type_.layout, ir.StridedLayoutAttr):
        dynamic = ir.ShapedType.get_dynamic_stride_or_offset()
        strides = tuple(None if it == dynamic else it for it in type_.layout.strides)
        offset = 0 if type_.layout.offset == dynamic else type_.layout.offset
    elif type_.affine_map != ir.AffineMap.get_identity(type_.rank, type_.context):
        return name
    element = str(type_.element_type)
    alignment = max(_alignment(argument, attributes), ELEMENT_TYPES[element][0])
    shape = tuple(None if size < 0 else size for size in type_.shape)
    return MemrefParameter(name, alignment, element, shape, strides, offset)


def _alignment(argument: Value, attributes: Any) -> int:
    """The largest alignment that the kernel assumes, in `llvm.align` or on an op that uses it."""
    stated = [attribute(use.owner, "alignment") for use in argument.uses]
    if "llvm.align" in attributes:
        stated.append(attributes["llvm.align"])
    return max((it.value for it in stated if it is not None), default=1)

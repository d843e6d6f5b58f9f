"""Reads and writes a kernel's attributes and parameters, for any kind of function op."""

from collections.abc import Sequence
from dataclasses import asdict

from ..contract.convention import LaunchConvention
from ..errors import OpError
from ..hardware.limits import Dim3
from ..ir.bindings import Attribute, Operation, Value, bindings_of, unwrapped
from ..ir.builder import Builder
from ..ir.traversal import attribute, children
from .definition import as_attribute, python_value

LAUNCH = "clc.launch"
PLAIN_REASON = "clc.plain_reason"
WHOLE_REASON = "clc.whole_reason"
DYNAMIC_SHARED_MEMORY = "clc.dynamic_shared_memory"

_KERNEL_MARKS = ("kernel", "gpu.kernel", "nvvm.kernel", "rocdl.kernel")
_BLOCK_SIZES = (
    "known_block_size",
    "gpu.known_block_size",
    "nvvm.reqntid",
    "rocdl.reqd_work_group_size",
)
_CLUSTER_SIZES = ("known_cluster_size", "gpu.known_cluster_size", "nvvm.cluster_dim")


def is_kernel(op: Operation) -> bool:
    """Whether `op` is a kernel with a body."""
    if not is_function(op):
        return False
    is_marked = any(mark in op.attributes for mark in _KERNEL_MARKS)
    return is_marked or op.name.endswith(".kernel") or "kernel" in str(attribute(op, "CConv"))


def is_function(op: Operation) -> bool:
    return "function_type" in op.attributes and any(len(it.blocks) for it in op.regions)


def kernels_in(root: Operation) -> list[Operation]:
    """The kernels at or below `root`, which may be a `Module`."""
    root = root.operation
    if is_function(root):
        return [root] if is_kernel(root) else []
    return [kernel for child in children(root) for kernel in kernels_in(child)]


def _dim3(kernel: Operation, names: tuple[str, ...]) -> Dim3 | None:
    for name in names:
        if (sizes := attribute(kernel, name)) is not None:
            if not isinstance(sizes, bindings_of(kernel).ir.DenseI32ArrayAttr) or len(sizes) > 3:
                raise OpError(kernel, f"expects '{name}' to be array<i32: x, y, z>, found {sizes}")
            x, y, z = (*sizes, 1, 1)[:3]
            return x, y, z
    return None


def block_size(kernel: Operation) -> Dim3 | None:
    return _dim3(kernel, _BLOCK_SIZES)


def cluster_size(kernel: Operation) -> Dim3:
    return _dim3(kernel, _CLUSTER_SIZES) or (1, 1, 1)


def states_cluster(kernel: Operation) -> bool:
    return _dim3(kernel, _CLUSTER_SIZES) is not None


def dynamic_shared_memory(kernel: Operation) -> int:
    size = attribute(kernel, DYNAMIC_SHARED_MEMORY)
    return 0 if size is None else size.value


def parameters(kernel: Operation) -> list[Value]:
    """The entry block's arguments, without the memory attributions that a gpu.func keeps there."""
    arguments = unwrapped(kernel.regions[0].blocks[0].arguments)
    return arguments[: len(getattr(kernel.attributes["function_type"].value, "inputs", arguments))]


def by_value_parameters(kernel: Operation) -> dict[Value, Attribute]:
    """The `llvm.byval` parameters, each with its attributes. Each thread has its own copy."""
    stated = zip(parameters(kernel), attribute(kernel, "arg_attrs") or (), strict=False)
    return {parameter: attributes for parameter, attributes in stated if "llvm.byval" in attributes}


def add_parameters(kernel: Operation, types: Sequence[str]) -> list[Value]:
    """Append parameters of these types to the kernel, and return them."""
    builder, attributes = Builder.before(kernel), kernel.attributes
    entry = kernel.regions[0].blocks[0]
    arguments, count = unwrapped(entry.arguments), len(parameters(kernel))
    added = [entry.add_argument(builder.type(it), kernel.location) for it in types]
    # A gpu.func keeps its memory attributions after its parameters.
    for attribution in arguments[count:]:
        moved = entry.add_argument(attribution.type, attribution.location)
        attribution.replace_all_uses_with(moved)
        entry.erase_argument(count)

    inputs = [argument.type for argument in (*arguments[:count], *added)]
    if kernel.name == "llvm.func":
        function_type = builder.type(f"!llvm.func<void ({', '.join(map(str, inputs))})>")
    else:
        function_type = builder.ir.FunctionType.get(inputs, [], builder.context)
    attributes["function_type"] = builder.ir.TypeAttr.get(function_type, builder.context)
    if (existing := attribute(kernel, "arg_attrs")) is not None:
        attributes["arg_attrs"] = existing + [builder.attribute("{}")] * len(added)
    return added


def convention_of(kernel: Operation) -> LaunchConvention:
    """Read the `clc.launch` attribute. A kernel without it is a plain grid."""
    recorded = attribute(kernel, LAUNCH) or ()
    entries = [recorded[index] for index in range(len(recorded))]
    return LaunchConvention(**{it.name: python_value(it.attr) for it in entries})


def record_convention(kernel: Operation, convention: LaunchConvention) -> None:
    builder = Builder.before(kernel)
    entries = {name: as_attribute(builder, it) for name, it in asdict(convention).items() if it}
    kernel.attributes[LAUNCH] = builder.ir.DictAttr.get(entries, builder.context)


def record_plain_reason(kernel: Operation, reason: str) -> None:
    kernel.attributes[PLAIN_REASON] = Builder.before(kernel).string(reason)

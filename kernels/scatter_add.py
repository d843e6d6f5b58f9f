"""`out[index[i], :] += source[i, :]`, for f32, f16 and bf16: picks a kernel's form, and runs it."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import clc_passes as clc
from clc_passes.runtime import DeviceArray, present_target
from clc_passes.runtime.frameworks import EXPORTED, export, framework_of
from clc_passes.signature import ArrayView
from clc_passes.targets import find_target

FORMS = ("vector", "bulk")

_ELEMENTS = {"float32": ("f32", 4), "float16": ("f16", 2), "bfloat16": ("bf16", 2)}
_INDICES = {"int32": "i32", "int64": "i64"}
_MAX_SIZE = 2**31 - 1
_FULL_PACK_BYTES = 16
_SIMULATED_TARGET = "sm_100a"
# For each form: the most packs in a slab, and indices in a batch.
_LIMITS = {"vector": (256, 256), "bulk": (128, 32)}
_PASS_BYTES = 16 * 2**20
"""The share of `out` that one pass adds to. It must stay in the L2 cache while the source streams."""
_MAX_PASSES = 16
_TILE_BYTES = 64 * 2**10

_SCALAR_ADD = """%value = llvm.bitcast %pack : !pack to !element
    %old = llvm.atomicrmw fadd %to, %value {scope} monotonic : !llvm.ptr<1>, !element"""


@dataclass(frozen=True)
class Plan:
    form: str
    element: str
    index: str
    pack: int
    """The elements that a thread adds at once."""
    slab: int
    """The packs of a row that one tile takes."""
    batch: int
    passes: int


def _ceil(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def choose(
    out: ArrayView, index: ArrayView, source: ArrayView, target: str, form: str | None = None
) -> Plan:
    """The widest pack that the layout allows, and as many passes as make `out` fit the cache."""
    element, size = _ELEMENTS[out.dtype]
    (count, width), rows = source.shape, out.shape[0]
    offsets = [it.address for it in (out, source)] + [width * size]
    offsets += [it.strides[0] * size for it in (out, source) if it.shape[0] > 1]
    pack_bytes = next(it for it in (16, 8, 4, 2) if not any(at % it for at in offsets))
    can_bulk = pack_bytes == _FULL_PACK_BYTES and find_target(target).has_clusters
    form = form or "vector"
    if form not in FORMS or (form == "bulk" and not can_bulk):
        raise ValueError(
            f"form must be 'vector', or 'bulk' on sm_90 or later for rows that start and end at "
            f"multiples of 16 bytes, found {form!r}"
        )
    max_slab, max_batch = _LIMITS[form]
    packs = max(width * size // pack_bytes, 1)
    slab = _ceil(packs, _ceil(packs, max_slab))
    passes = max(_ceil(rows * slab * pack_bytes, _PASS_BYTES), 1)
    if passes > _MAX_PASSES or count < rows:  # Too many, or too little is added to each row.
        passes = 1
    batch = min(_ceil(_TILE_BYTES * passes, slab * pack_bytes), max_batch)
    return Plan(form, element, _INDICES[index.dtype], pack_bytes // size, slab, batch, passes)


def specialize(form: str, element: str, index: str, pack: int, target: str) -> tuple[str, Path]:
    """The text of a form's kernel for these types, and the file that it is from."""
    path = Path(__file__).with_name(f"scatter_add{'_bulk' * (form == 'bulk')}.mlir")
    types = {"element": element, "index": index}
    types |= {"pack": f"vector<{pack}x{element}>", "sums": f"vector<{pack}xf32>"}
    text = path.read_text("utf-8")
    text = re.sub(rf"(?m)^!({'|'.join(types)}) = .*", lambda it: f"!{it[1]} = {types[it[1]]}", text)
    if element == "f32":
        text = re.sub(r"arith\.(extf|truncf)", "arith.bitcast", text)
    if pack == 1:
        scope = "agent" if find_target(target).vendor == "amd" else "device"
        add = _SCALAR_ADD.format(scope=f'syncscope("{scope}")')
        text = re.sub(r'"clc\.packed_atomic_add".*', add, text)
    return text, path


@functools.cache
def _compile(form: str, element: str, index: str, pack: int, target: str, strategy: str) -> Any:
    text, path = specialize(form, element, index, pack, target)
    return clc.compile(text, target, strategy, filename=str(path))


def _view(array: Any) -> ArrayView:
    if isinstance(array, np.ndarray):
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return ArrayView(array.ctypes.data, array.dtype.name, array.shape, strides)
    framework = framework_of(array.__class__)
    if framework is None:
        framework, array = EXPORTED, export(array, stream=1)
    address, _, layout = framework.locate(array)
    return framework.view(address, layout)


def _check(out: ArrayView, index: ArrayView, source: ArrayView) -> None:
    if out.dtype not in _ELEMENTS or source.dtype != out.dtype or index.dtype not in _INDICES:
        raise ValueError(
            f"out and source must both be one of {', '.join(_ELEMENTS)}, and index int32 or "
            f"int64, found {out.dtype}, {source.dtype} and {index.dtype}"
        )
    if len(out.shape) != 2 or len(index.shape) != 1 or source.shape != (*index.shape, out.shape[1]):
        raise ValueError(
            "out, index and source must have shapes (rows, width), (count,) and (count, width), "
            f"found {out.shape}, {index.shape} and {source.shape}"
        )
    for name, (address, dtype, shape, (row_stride, stride)) in (("out", out), ("source", source)):
        is_dense = (stride == 1 or shape[1] == 1) and address % _ELEMENTS[dtype][1] == 0
        if 0 not in shape and not (is_dense and 0 <= row_stride <= _MAX_SIZE):
            raise ValueError(f"{name} has strides {row_stride, stride}; pass a contiguous copy")
        if max(shape) > _MAX_SIZE:
            raise ValueError(f"{name} has shape {shape}; split it into sizes up to {_MAX_SIZE}")


class ScatterAdd:
    """One scatter-add, ready to run: in the simulator on NumPy arrays, else on the GPU."""

    def __init__(
        self,
        out: Any,
        index: Any,
        source: Any,
        *,
        form: str | None = None,
        target: str | None = None,
        strategy: str = "auto",
    ) -> None:
        self._arrays = out, index, source
        self._views = out_view, index_view, source_view = tuple(map(_view, self._arrays))
        _check(out_view, index_view, source_view)
        self._simulates = isinstance(out, np.ndarray)
        present = None if self._simulates else present_target()
        target = target or (present.name if present else _SIMULATED_TARGET)
        self.plan = plan = choose(out_view, index_view, source_view, target, form)
        self.kernel = _compile(plan.form, plan.element, plan.index, plan.pack, target, strategy)
        fault = np.zeros(1, np.int64)
        self._fault: Any = fault if self._simulates else DeviceArray(fault)

    def run(self, **options: Any) -> None:
        """Queue it, without waiting. `options` go to the kernel's `launch` or `simulate`."""
        plan, (out, _, source) = self.plan, self._views
        count, width = source.shape[0], source.shape[1] // plan.pack
        strides = [it.strides[0] // plan.pack * (it.shape[0] > 1) for it in (out, source)]
        sizes = (out.shape[0], width, *strides, plan.slab, plan.batch, plan.passes)
        tiles = _ceil(count, plan.batch) * plan.passes * max(_ceil(width, plan.slab), 1)
        start = self.kernel.simulate if self._simulates else self.kernel.launch
        start(*self._arrays, self._fault, *sizes, grid=tiles, **options)

    def check(self) -> None:
        """Wait for the runs so far, and raise `IndexError` if they skipped an index."""
        if mark := int((self._fault if self._simulates else self._fault.numpy())[0]):
            raise IndexError(
                f"index[{mark - 1}] is out of range for {self._views[0].shape[0]} rows; "
                "the rows of such indices were skipped, and all others were added"
            )


def scatter_add(out: Any, index: Any, source: Any, **choices: Any) -> None:
    """`out[index[i], :] += source[i, :]`, in place. `choices` are those of `ScatterAdd`."""
    operation = ScatterAdd(out, index, source, **choices)
    operation.run()
    operation.check()

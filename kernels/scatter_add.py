"""`out[index[i], :] += source[i, :]`, for f32, f16 and bf16: picks a kernel's form, and runs it."""

import ctypes
import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver as cuda

import clc_passes as clc
from clc_passes.contract.signature import ELEMENT_TYPES, ArrayView
from clc_passes.hardware.targets import find_target
from clc_passes.helpers import Asm, define_helper
from clc_passes.runtime import DeviceArray
from clc_passes.runtime.device import check, current_device
from clc_passes.runtime.exports import EXPORTED, export
from clc_passes.runtime.frameworks import framework_of

FORMS = ("vector", "bulk")

_ELEMENTS = {"float32": ("f32", 4), "float16": ("f16", 2), "bfloat16": ("bf16", 2)}
_INDICES = {"int32": "i32", "int64": "i64"}
_MAX_SIZE = 2**31 - 1
_FULL_PACK_BYTES = 16
_SIMULATED_TARGET = "sm_100a"
# For each form: the largest `slab` and the largest `batch` of a `Plan`.
_LIMITS = {"vector": (256, 256), "bulk": (128, 32)}
_SIMULATED_CACHE_BYTES = 50 * 2**20
_CACHE_SHARE = 3
"""A pass adds to rows that fill a third of the L2 cache, since the source streams through too."""
_MAX_PASSES = 32
_MIN_BULK_BYTES = 512
_TILE_BYTES = 64 * 2**10

_SCALAR_ADD = """%value = llvm.bitcast %pack : !pack to !element
    %old = llvm.atomicrmw fadd %to, %value {scope} monotonic : !llvm.ptr<1>, !element"""
_STREAMING_LOAD = """%words = "clc.user.load_once"(%from) : (!llvm.ptr<1>) -> vector<4xi32>
            %loaded = llvm.bitcast %words : vector<4xi32> to !pack"""

# The cache evicts lines loaded like this first, and so keeps the rows of `out`.
define_helper(
    "clc.user.load_once",
    Asm(
        "ld.global.cs.v4.b32 $words, [$address];",
        {"address": "!llvm.ptr<1>"},
        {"words": "vector<4xi32>"},
        pure=True,
    ),
    simulate=lambda address: np.frombuffer(ctypes.string_at(address, _FULL_PACK_BYTES), np.uint32),
)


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


def _pack_bytes(out: ArrayView, source: ArrayView) -> int:
    """The widest access to which the start and the end of every row are aligned."""
    size = _ELEMENTS[out.dtype][1]
    offsets = [out.address, source.address, out.shape[1] * size]
    offsets += [it.strides[0] * size for it in (out, source) if it.shape[0] > 1]
    return next(it for it in (16, 8, 4, 2) if not any(offset % it for offset in offsets))


def _passes(rows: int, count: int, row_bytes: int, cache_bytes: int) -> int | None:
    """How many passes keep the rows of `out` in the cache, or None if passes do not pay."""
    passes = max(_ceil(rows * row_bytes * _CACHE_SHARE, cache_bytes), 1)
    # Each pass reads all indices again, and helps only rows that are added to more than once.
    pays = count >= rows and passes <= min(_MAX_PASSES, row_bytes // _FULL_PACK_BYTES)
    return passes if pays or passes == 1 else None


def choose(
    out: ArrayView,
    index: ArrayView,
    source: ArrayView,
    target: str,
    form: str | None = None,
    cache_bytes: int = _SIMULATED_CACHE_BYTES,
) -> Plan:
    """Vector atomics are faster within the cache, and bulk reductions on wide rows beyond it."""
    element, size = _ELEMENTS[out.dtype]
    (count, width), rows, pack_bytes = source.shape, out.shape[0], _pack_bytes(out, source)
    packs = max(width * size // pack_bytes, 1)
    can_bulk = width > 0 and pack_bytes == _FULL_PACK_BYTES and find_target(target).has_clusters
    if form not in (None, *FORMS) or (form == "bulk" and not can_bulk):
        raise ValueError(
            "form must be 'vector', or 'bulk' on sm_90 or later for rows that start and end at "
            f"multiples of 16 bytes, found {form!r}"
        )

    def plan(form: str) -> tuple[Plan, bool]:
        max_slab, max_batch = _LIMITS[form]
        slab = _ceil(packs, _ceil(packs, max_slab))
        passes = _passes(rows, count, slab * pack_bytes, cache_bytes)
        batch = min(_ceil(_TILE_BYTES * (passes or 1), slab * pack_bytes), max_batch)
        types = element, _INDICES[index.dtype], pack_bytes // size
        return Plan(form, *types, slab, batch, passes or 1), passes is not None

    first, is_cached = plan(form or "vector")
    prefers_bulk = can_bulk and not is_cached and width * size >= _MIN_BULK_BYTES
    return plan("bulk")[0] if form is None and prefers_bulk else first


def specialize(form: str, element: str, index: str, pack: int, target: str) -> tuple[str, Path]:
    """The text of a form's kernel for these types, and the file that it is from."""
    path = Path(__file__).with_name(
        "scatter_add_bulk.mlir" if form == "bulk" else "scatter_add.mlir"
    )
    types = {"element": element, "index": index}
    types |= {"pack": f"vector<{pack}x{element}>", "sums": f"vector<{pack}xf32>"}
    text = path.read_text("utf-8")
    text = re.sub(rf"(?m)^!({'|'.join(types)}) = .*", lambda it: f"!{it[1]} = {types[it[1]]}", text)
    if element == "f32":
        text = re.sub(r"arith\.(extf|truncf)", "arith.bitcast", text)
    is_nvidia = find_target(target).vendor == "nvidia"
    if pack == 1:
        add = _SCALAR_ADD.format(scope=f'syncscope("{"device" if is_nvidia else "agent"}")')
        text = re.sub(r'"clc\.packed_atomic_add".*', add, text)
    elif is_nvidia and pack * ELEMENT_TYPES[element][0] == _FULL_PACK_BYTES:
        text = re.sub(r"%loaded = llvm\.load .*", _STREAMING_LOAD, text)
    return text, path


@functools.cache
def _compile(form: str, element: str, index: str, pack: int, target: str, strategy: str) -> Any:
    text, path = specialize(form, element, index, pack, target)
    return clc.compile(text, target, strategy, filename=str(path))


def _present_gpu() -> tuple[str, int]:
    """Return the current GPU's target, and the size of its L2 cache in bytes."""
    device = current_device()
    if device.target is None:
        raise clc.LaunchError(f"no target runs on {device.name}; pass NumPy arrays to simulate")
    size = cuda.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE
    return device.target.name, check(cuda.cuDeviceGetAttribute(size, device.ordinal))


def _view(array: Any) -> ArrayView:
    if isinstance(array, np.ndarray):
        if not array.flags.aligned:
            raise ValueError("an array's elements are not aligned; pass a contiguous copy")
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
        strategy: str | None = None,
    ) -> None:
        self._arrays = out, index, source
        self._views = out_view, index_view, source_view = tuple(map(_view, self._arrays))
        _check(out_view, index_view, source_view)
        self._simulates = isinstance(out, np.ndarray)
        present, cache_bytes = (
            (_SIMULATED_TARGET, _SIMULATED_CACHE_BYTES) if self._simulates else _present_gpu()
        )
        target = target or present
        self.plan = plan = choose(out_view, index_view, source_view, target, form, cache_bytes)
        # The bulk form's tiles are alike, and too short to pay for a claim.
        strategy = strategy or ("static" if plan.form == "bulk" else "auto")
        self.kernel = _compile(plan.form, plan.element, plan.index, plan.pack, target, strategy)
        fault = np.zeros(1, np.int64)
        self._fault: Any = fault if self._simulates else DeviceArray(fault)

    def run(self, **options: Any) -> None:
        """Queue it, without waiting. `options` go to the kernel's `launch` or `simulate`."""
        plan, (out, _, source) = self.plan, self._views
        count, width = source.shape[0], source.shape[1] // plan.pack
        strides = [it.strides[0] // plan.pack if it.shape[0] > 1 else 0 for it in (out, source)]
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

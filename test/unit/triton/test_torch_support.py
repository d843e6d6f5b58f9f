"""The parts of the support for `torch.compile` that run without torch."""

import importlib
import subprocess
import sys

import pytest

pytest.importorskip("triton")

import triton
import triton.language as tl

from clc_passes.triton import persistent, tiles
from clc_passes.triton.internals.writes import written_tensors
from clc_passes.triton.pytorch.imports import after_import


@triton.jit(noinline=True)
def clear(pointer):
    tl.store(pointer, 0)


@persistent
@triton.jit
def touch(a, size, b, c, CASE: tl.constexpr):
    if CASE == "copy":
        tl.store(b + tl.load(a), tl.load(c))
    elif CASE == "atomic in tiles":
        for _ in range(tiles()):
            tl.atomic_add(c + tl.program_id(0), tl.load(a))
    elif CASE == "for":
        for _ in range(size):
            tl.store(b, tl.load(a))
            a, b = a + 1, b + 1
    elif CASE == "swap":
        for _ in range(size):
            a, c = c, a
        tl.store(a, tl.load(b))
    elif CASE == "while":
        while tl.load(a) > 0:
            a, c = a + 1, c + 2
        tl.store(c, 1)
    elif CASE == "if":
        target = a + tl.load(c) if size > 2 else b
        tl.store(target, 1)
    elif CASE == "early return":
        if tl.load(a) == 0:
            return
        tl.store(b, 1)
    elif CASE == "descriptor":
        source = tl.make_tensor_descriptor(a, [size], [1], [32])
        tl.make_tensor_descriptor(c, [size], [1], [32]).store([0], source.load([0]))
    elif CASE == "address":
        tl.store(b.to(tl.int64).to(tl.pointer_type(tl.int32)), tl.load(a))
    elif CASE == "assembly":
        tl.inline_asm_elementwise("st.u32 [$1], $2;", "=r,l,r", [c, tl.load(a)], tl.int32, False, 1)
    elif CASE == "call":
        clear(b + tl.load(a))
    else:
        tl.static_assert(CASE != "skipped")
        tl.arange(0, size)


@pytest.mark.parametrize(
    ("cases", "expected"),
    [
        (["copy"], "b"),
        (["atomic in tiles"], "c"),
        (["for"], "b"),
        (["swap"], "ac"),
        (["while"], "c"),
        (["if"], "ab"),
        (["early return"], "b"),
        (["descriptor"], "c"),
        (["address"], "b"),
        (["assembly"], "c"),
        (["call"], "b"),
        (["copy", "skipped", "while"], "bc"),
        (["does not compile"], "abc"),
    ],
    ids=str,
)
def test_written_tensors(gpu, cases, expected):
    touch.device_caches.clear()
    tensors = {name: triton.MockTensor(tl.int32) for name in "abc"}
    written = written_tensors(touch, [{**tensors, "size": 2, "CASE": it} for it in cases])
    assert written == {tensors[name] for name in expected}


@pytest.mark.parametrize("is_imported", [False, True])
def test_an_action_follows_the_import_in_either_order(tmp_path, monkeypatch, is_imported):
    name, seen = f"watched_{is_imported}", []
    (tmp_path / f"{name}.py").write_text("value = 7")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    if is_imported:
        importlib.import_module(name)
    after_import({name: lambda module: seen.append(module.value)})
    assert (name in sys.modules) == is_imported
    assert isinstance(
        importlib.import_module(name).__loader__, importlib.machinery.SourceFileLoader
    )
    assert seen == [7]


_UNKNOWN_TORCH = {
    "_higher_order_ops/triton_kernel_wrap": """
class TritonKernelWrapperMutation:
    def __call__(self, *, launch):
        return launch
class kernel_side_table:
    get_kernel = {}.__getitem__
""",
    "_functorch/_aot_autograd/autograd_cache": """
class BypassAOTAutogradCache(Exception): ...
def check_cacheable(*, program): ...
""",
    "_dynamo/trace_rules": "def add(name, reason): ...",
}

_USE_UNKNOWN_TORCH = """
import sys
import clc_passes.triton
assert "torch" not in sys.modules
import torch._dynamo.trace_rules
from torch._functorch._aot_autograd import autograd_cache
from torch._higher_order_ops.triton_kernel_wrap import TritonKernelWrapperMutation

assert TritonKernelWrapperMutation()(launch=7) == 7
try:
    autograd_cache.check_cacheable(program=None)
except autograd_cache.BypassAOTAutogradCache:
    print("traced again")
"""


def test_torch_is_not_imported_and_an_unknown_one_still_works(tmp_path):
    for name, code in _UNKNOWN_TORCH.items():
        path = tmp_path / "torch" / f"{name}.py"
        path.parent.mkdir(parents=True)
        path.write_text(code)
    (tmp_path / "torch" / "__init__.py").touch()
    script = f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n{_USE_UNKNOWN_TORCH}"
    command = [sys.executable, "-W", "error::UserWarning", "-c", script]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "traced again\n"), result.stderr
    assert "does not know this release of torch" in result.stderr

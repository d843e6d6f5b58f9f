"""The library's cases fit their kernels."""

import pytest

pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend
from triton.language import str_to_ty
from triton.runtime.jit import MockTensor, create_function_from_signature

from benchmarks.workloads.library import CASES, Tensor


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_case_is_specialized_as_triton_would_launch_it(case):
    kernel = case.kernel
    backend = make_backend(GPUTarget("cuda", 90, 32))
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    arguments = [
        MockTensor(str_to_ty(each.dtype, None)) if isinstance(each, Tensor) else each
        for each in case.arguments
    ]
    _, found, options = bind(*arguments, **case.meta)
    signature, constexprs = {}, {}
    for name, (kind, detail) in zip(kernel.arg_names, found, strict=True):
        if kind == "constexpr":
            constexprs[name] = detail
        else:
            signature[name] = kind + (":16" if detail == "D" else "")

    assert case.specialization() == (signature, constexprs, options)
    assert set(options) <= {"num_warps", "num_stages"}


def test_names_are_unique():
    assert len({case.name for case in CASES}) == len(CASES)

"""Compiles a persistent kernel for a named chip, with no GPU."""

from typing import Any

from triton.backends.compiler import GPUTarget
from triton.compiler import compiler

from ...contract.options import TRITON_KEYWORDS
from ...errors import CompileError, suggestion
from ...hardware.targets import Target
from .backend import compile_persistent, make_backend
from .jit import PersistentFunction
from .options_key import OPTIONS_KEY, by_name


def compile_for(
    kernel: PersistentFunction,
    signature: dict[str, Any],
    constexprs: dict[str, Any],
    divisors: dict[str, int],
    target: Target,
    options: dict[str, Any],
) -> Any:
    """`divisors` gives, by parameter, a number known to divide its value or its address."""
    gpu = gpu_target(target)
    known = [*vars(compiler.make_backend(gpu).parse_options({})), *TRITON_KEYWORDS.names]
    for name in options:
        if name not in known:
            advice = suggestion(name, known)
            raise CompileError(f"unknown option '{name}' for {target.name}; {advice}")
    try:
        make_backend(gpu).parse_options(options)
    except (AssertionError, TypeError, ValueError) as error:
        raise CompileError(f"Triton refuses options {options} for {target.name}: {error}") from None
    attributes = {
        (kernel.arg_names.index(name),): [["tt.divisibility", divisor]]
        for name, divisor in divisors.items()
    }
    source = kernel.ASTSource(kernel, signature, constexprs, attributes)
    return compile_persistent(
        source, target=gpu, options={**options, OPTIONS_KEY: by_name(kernel.loop_options)}
    )


def gpu_target(target: Target) -> GPUTarget:
    if target.vendor == "nvidia":
        return GPUTarget("cuda", target.sm, target.warp_size)
    return GPUTarget("hip", target.name, target.warp_size)

"""The public functions `persistent`, `compile` and `compare`."""

import functools
import sys
from collections.abc import Mapping
from typing import Any

from ..contract.options import TRITON_KEYWORDS, LoopOptions
from ..errors import CompileError, LaunchError, suggestion
from ..hardware.targets import find_target
from .comparing.table import Comparison
from .internals import interpreter, jit, tuners, under_jit
from .internals.ahead_of_time import compile_for


@TRITON_KEYWORDS.shown_on
def persistent(kernel: Any = None, /, **options: Any) -> Any:
    """Make a `@triton.jit` or `@gluon.jit` kernel persistent. It is launched with the same grid.

    The options are those of `clc.persistent_loop`, but `even_tiles` is called `flatten`, as in
    `tl.range`. A launch, or a `triton.Config`, may override each by a keyword of the same name.
    `kernel` may be autotuned or have heuristics. It is copied, and not changed.
    """
    parsed = TRITON_KEYWORDS.parse(options)
    if kernel is None:
        return functools.partial(persistent, **options)
    if under_jit.awaits_jit(kernel):
        return under_jit.marked(kernel, parsed)

    def wrapped(function: Any) -> Any:
        if interpreter.is_interpreted(function):
            return interpreter.skipping_tiles(function)
        return jit.PersistentFunction(_checked(function), parsed)

    return tuners.with_function(kernel, wrapped)


def compile(
    kernel: Any,
    signature: Mapping[str, Any],
    constexprs: Mapping[str, Any] | None = None,
    target: str = "sm_100a",
    **options: Any,
) -> Any:
    """Compile a kernel's persistent form with no GPU, to Triton's `CompiledKernel`.

    `signature` gives each run-time parameter's type, such as "*fp16" or "i32". A suffix ":16" says
    that 16 divides the value or the address. `options` are those of `persistent`, and Triton's
    own, such as `num_warps`.
    """
    if interpreter.is_interpreted(kernel):
        raise CompileError("cannot compile an interpreted kernel; unset TRITON_INTERPRET")
    if tuners.is_tuner(kernel):
        raise CompileError(
            f"cannot compile a {type(kernel).__name__}, which needs a launch to choose its values; "
            "pass its `.fn`, and give those values as constexprs and options"
        )
    defaults = getattr(_checked(kernel), "loop_options", LoopOptions())
    chosen = {name: options.pop(name) for name in TRITON_KEYWORDS.names if name in options}
    function = jit.PersistentFunction(kernel, TRITON_KEYWORDS.parse(chosen, defaults))
    for role, given in (("signature", signature), ("constexprs", constexprs or {})):
        if not isinstance(given, Mapping):
            raise CompileError(f"the {role} must be a dict by parameter name, found {given!r}")
    types, values, divisors = _specialization(kernel, signature, dict(constexprs or {}))
    return compile_for(function, types, values, divisors, find_target(target), options)


def compare(kernel: Any, /, *arguments: Any, grid: Any, **meta: Any) -> Comparison:
    """Run the plain kernel and each persistent form on copies of the arguments, on a GPU.

    Print the result for a table of their outputs, times and resources. `kernel` need not have
    `@persistent`, and one with no split is also tried with `split=True`.
    `trace="trace.json"` also writes a timeline of the form that `auto` chose.
    """
    function = kernel
    while tuners.is_tuner(function):
        function = function.fn
    if interpreter.is_interpreted(function):
        raise CompileError("cannot time an interpreted kernel; unset TRITON_INTERPRET")
    trace = None if "trace" in _checked(function).arg_names else meta.pop("trace", None)
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_available():
        raise LaunchError(
            "compare() needs a GPU and torch's tensors; clc_passes.check runs a kernel without them"
        )
    from .comparing.measuring import Bench

    return Bench(kernel, arguments, grid, meta).compare(trace)


def _checked(kernel: Any) -> Any:
    if not jit.is_compilable(kernel):
        raise CompileError(
            f"expected a @triton.jit function, found {type(kernel).__name__}; put @persistent "
            "directly over @triton.jit, or over @triton.autotune or @triton.heuristics"
        )
    return kernel


def _specialization(
    kernel: Any, signature: Mapping[str, Any], constexprs: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any], dict[str, int]]:
    """Return each parameter's type in order, the constexprs, and the known divisors."""
    parameters = jit.parameters(kernel)
    for name in (*signature, *constexprs):
        if name not in parameters:
            raise CompileError(
                f"kernel '{kernel.__name__}' has no parameter '{name}'; "
                f"{suggestion(str(name), parameters)}"
            )
    types, divisors = {}, {}
    for name, parameter in parameters.items():
        spelling = signature.get(name, "constexpr")
        if name not in constexprs and spelling == "constexpr":
            if parameter.default is parameter.empty:
                raise CompileError(
                    f"parameter '{name}' of kernel '{kernel.__name__}' is not given; "
                    "put its type in the signature, or its value in the constexprs"
                )
            constexprs[name] = parameter.default
        if name in constexprs:
            spelling = "constexpr"
        elif isinstance(spelling, str) and spelling.endswith(":16"):
            spelling, divisors[name] = spelling.removesuffix(":16"), 16
        if not jit.is_type(spelling):
            raise CompileError(
                f"parameter '{name}' of kernel '{kernel.__name__}' has unknown type {spelling!r}; "
                "write it as Triton does, such as '*fp16', 'i32' or '*fp16:16'"
            )
        types[name] = spelling
    return types, constexprs, divisors

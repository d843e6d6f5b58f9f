"""Compiles a kernel for a launch. If the options need no added code, Triton does it unaided."""

import functools
import re
from dataclasses import dataclass, field
from typing import Any

import triton
from triton.compiler import compiler
from triton.runtime import driver

from ...contract.options import GRID_ORDER, LoopOptions
from ...contract.strategies import PLAIN_GRID
from ..lowering.splitting import warn_of_whole_tiles
from ..warning import cause_of, warn_once
from . import backend, tuners
from .candidates import Analysis, Candidates
from .compiled import PlainKernel
from .language import NotPersistentError
from .options_key import (
    DECORATOR,
    EVERY_KERNEL,
    OPTIONS_KEY,
    POLICY_KEY,
    REQUEST_KEY,
    CompileRequest,
    LaunchPolicy,
    changed,
    options_in,
    request_in,
)
from .store import Store
from .untraced import untraced

LAUNCH_REQUEST = CompileRequest(chooses_at_launch=True)
_OPTIONS_THAT_ADD_NO_CODE = {
    ("strategy", PLAIN_GRID.name),
    ("order", GRID_ORDER),
    ("split", False),
    ("batch_invariant", True),
}
_SOME_STAY_WHOLE = "enable(split=True) leaves some kernels whole; `clc-profile` says which, and why"
_LOOPS = ("scf.for", "scf.while")
_LOCATIONS_AND_SYMBOLS = re.compile(r'(?m)^#loc.*\n| loc\(.*\)|@"[^"]*"|@[\w.$]+')
"""The parts of the IR that may differ between compiles that share an entry of Triton's cache."""


@dataclass(frozen=True)
class CompileJob:
    """The arguments of `triton.compile`, with our keys among the options."""

    source: Any
    target: Any
    options: dict[str, Any]
    policy: LaunchPolicy
    others: dict[str, Any] = field(default_factory=dict)

    @untraced
    def compile(self) -> Any:
        kernel = self._compile()
        if kernel.candidates and self.policy.prepares_forms and not tuners.is_trial():
            kernel.candidates.prepare()
        return kernel

    def _compile(self) -> Any:
        stated = set(options_in(self.options).stated().items()) - _OPTIONS_THAT_ADD_NO_CODE
        is_strict = self.policy.asked_by == DECORATOR
        if is_strict and (stated or request_in(self.options) != LAUNCH_REQUEST):
            return self._lowered()
        if (plain := self._plain()) is None:
            return self._lowered()
        if stated <= {("split", True)} and not self._needs_plan(plain):
            return plain
        try:
            return self._fitting(self._lowered())
        except Warning:
            raise
        except Exception as error:
            code = self.source.fn.fn.__code__
            message = f"kernel '{plain.name}' runs plain: {cause_of(error)}"
            warn_once(message, code.co_filename, code.co_firstlineno)
            return plain

    def _plain(self) -> PlainKernel | None:
        """Compile the plain kernel, or find it in the cache. None if it calls our builtins."""
        theirs = {k: it for k, it in self.options.items() if k not in (OPTIONS_KEY, REQUEST_KEY)}
        try:
            kernel = triton.compile(self.source, self.target, theirs, **self.others)
        except triton.CompilationError as error:
            if not _calls_builtin(error):
                raise
            return None
        store = Store(kernel.hash, self.options[OPTIONS_KEY])
        text = kernel.asm.get("source")
        analyse = functools.partial(self._analyse, store, text)
        recompile = functools.partial(self._form_of, text, split=False)
        may_loop = text is None or any(it in text for it in _LOOPS)
        candidates = Candidates(kernel.metadata, self.policy, store, analyse, recompile, may_loop)
        return PlainKernel.of(kernel, candidates, recompile, self.options[OPTIONS_KEY])

    @untraced
    def _analyse(self, store: Store, text: str | None) -> dict[str, Any]:
        if fields := store.read("analysis", self.policy.asked_by == DECORATOR):
            return fields
        options = self.options
        if self.policy.asked_by != DECORATOR and options_in(options).split is None:
            # This also turns off the warning about a stride loop.
            options = changed(options, split=False)
        module = backend.first_module(self.source, self.target, options, text)
        fields = backend.lowered_fields(module, self.target, options)
        store.write(fields, "analysis", self.policy.asked_by == DECORATOR)
        return fields

    def _needs_plan(self, plain: PlainKernel) -> bool:
        """Whether the kernel has a plan. This also gives the warnings of a full compile."""
        has_loops, asked_by = plain.candidates.may_loop, self.policy.asked_by
        wants_cuts = options_in(self.options).split and (has_loops or asked_by != EVERY_KERNEL)
        if not (wants_cuts or (has_loops and asked_by == DECORATOR)):
            return False
        analysis: Analysis = plain.candidates.analysis
        if analysis.whole_reason and wants_cuts:
            if asked_by == EVERY_KERNEL:
                warn_once(_SOME_STAY_WHOLE)
            else:
                warn_of_whole_tiles(analysis.whole_reason)
        return analysis.has_plan

    def _lowered(self) -> Any:
        """Compile with our stages."""
        kernel = self._form()
        if kernel.metadata.clc_traits:
            fields, store = kernel.metadata._asdict(), Store(kernel.hash)
            kernel.candidates = Candidates(
                kernel.metadata, self.policy, store, lambda: fields, kernel.recompile
            )
        return kernel

    @untraced
    def _form(self, **changes: Any) -> Any:
        options = changed(self.options, **changes)
        return backend.compile_persistent(self.source, self.target, options, **self.others)

    def _form_of(self, plain_text: str | None, **changes: Any) -> Any:
        """Compile another form, and check that the globals it reads have not changed since."""
        kernel = self._form(**changes)
        texts = plain_text, kernel.asm.get("source")
        if len({_LOCATIONS_AND_SYMBOLS.sub("", it) for it in texts if it}) > 1:
            raise RuntimeError("the kernel's source has changed since it was compiled")
        return kernel

    def _fitting(self, kernel: Any) -> Any:
        """Return the kernel, or raise if it needs more shared memory than the GPU has."""
        limit = compiler.max_shared_mem(driver.active.get_current_device())
        if kernel.metadata.shared > limit:
            raise triton.OutOfResources(kernel.metadata.shared, limit, "shared memory")
        return kernel


def compile_for_launch(source: Any, target: Any, options: dict[str, Any], **others: Any) -> Any:
    """This replaces `triton.compile`, and calls it directly if the options are not ours."""
    if POLICY_KEY not in options:
        return triton.compile(source, target, options, **others)
    own = {name: it for name, it in options.items() if name != POLICY_KEY}
    return CompileJob(source, target, own, LaunchPolicy(**options[POLICY_KEY]), others).compile()


def launch_options(
    loop: LoopOptions, request: CompileRequest, policy: LaunchPolicy
) -> dict[str, Any]:
    """What to add to Triton's options for `compile_for_launch`."""
    return changed({POLICY_KEY: policy._asdict()}, **loop._asdict(), **request._asdict())


def _calls_builtin(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, NotPersistentError):
        error = error.__cause__ or error.__context__
    return error is not None

"""Makes a `@triton.jit` function compile and launch with our options.

A launch finds its compiled kernels, and the back end that parses its options, in `device_caches`.
So we replace only that attribute. `JITFunction.run` is left alone: a launch gains no extra call,
and other libraries can still wrap it.
"""

from typing import Any, NamedTuple

from triton.runtime.jit import JITFunction

from ...contract.options import TRITON_KEYWORDS, LoopOptions
from . import rules
from .launch_compile import LAUNCH_REQUEST, compile_for_launch, launch_options
from .options_key import OPTIONS_KEY, CompileRequest, LaunchPolicy, options_in

_OWN, _CURRENT = "device_caches", "_clc_current_caches"
_BACKENDS = ("cuda", "hip")


class Setting(NamedTuple):
    """All that decides how a kernel is compiled and launched, beside Triton's own options."""

    options: LoopOptions
    request: CompileRequest = LAUNCH_REQUEST
    policy: LaunchPolicy = LaunchPolicy()


def _get(kernel: Any) -> Any:
    """Return the caches that suit the rules now in force. This runs at every launch."""
    state = kernel.__dict__
    current = state.get(_CURRENT)
    if current is None or current[0] is not rules.active:
        active, rule = rules.active, rules.matching(kernel.__name__)
        setting = rule and Setting(rule.options, policy=rule.policy)
        if hasattr(kernel, "setting_under"):
            setting = kernel.setting_under(setting)
        caches = _Caches(kernel, setting) if setting else state[_OWN]
        current = state[_CURRENT] = active, caches
    return current[1]


def _set(kernel: Any, caches: Any) -> None:
    vars(kernel).update({_OWN: caches, _CURRENT: None})


DEVICE_CACHES = property(_get, _set)


def follow_rules() -> None:
    """Patch Triton's class while some rule of `enable` is on, and restore it otherwise."""
    if rules.active:
        JITFunction.device_caches = DEVICE_CACHES
    elif vars(JITFunction).get(_OWN) is DEVICE_CACHES:
        del JITFunction.device_caches


class _Caches(dict[int, Any]):
    """A kernel's caches for one `Setting`, by device.

    They are stored inside Triton's own caches, so that clearing those clears these too.
    """

    def __init__(self, kernel: Any, setting: Setting) -> None:
        self._kernel, self._setting, self._own = kernel, setting, vars(kernel)[_OWN]

    def __missing__(self, device: int) -> Any:
        _, keys, target, backend, binder = entry = self._own[device]
        if target.backend in _BACKENDS:
            parser = _Parser(backend, self._setting, self._kernel)
            entry = keys.setdefault(self._setting, ({}, {}, target, parser, binder))
        self[device] = entry
        return entry

    def clear(self) -> None:
        super().clear()
        self._own.clear()


class _Parser:
    """Wraps Triton's back end, to add our options whenever a launch has to compile."""

    def __init__(self, backend: Any, setting: Setting, kernel: Any) -> None:
        self._backend, self._setting, self._kernel = backend, setting, kernel
        self._keywords = [it for it in TRITON_KEYWORDS.names if it not in kernel.arg_names]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def parse_options(self, given: dict[str, Any]) -> Any:
        """This removes our keywords from `given`, since Triton then refuses unknown ones."""
        loop, request, policy = self._setting
        if OPTIONS_KEY in given:  # These options were saved for Triton's `preload`.
            loop = options_in(given)
        chosen = {name: given.pop(name) for name in self._keywords if name in given}
        options = self._backend.parse_options(given)
        vars(options).update(launch_options(TRITON_KEYWORDS.parse(chosen, loop), request, policy))
        self._kernel.compile = compile_for_launch  # Triton resets this for each new device.
        return options

"""Generators for the simulated GPU. They draw as the CPU's do, but have a GPU's kind of state."""

from __future__ import annotations

from typing import Any

import torch

from .torch_tensors import GPU, note_on_host

_CpuGenerator = torch.Generator


class GpuGenerator(torch.Generator):
    """A generator whose state is a seed and an offset, which kernels may read and advance."""

    device = GPU

    def __new__(cls, source: torch.Generator | None = None) -> GpuGenerator:
        return super().__new__(cls, "cpu")  # type: ignore[call-arg]

    def __init__(self, source: torch.Generator | None = None) -> None:
        """`source` is the generator that torch's own ops draw from, if it is not this one."""
        self._source, self._offset = source, 0
        self._sources_states: dict[tuple[int, int], torch.Tensor] = {}

    def manual_seed(self, seed: int) -> GpuGenerator:
        self._offset, self._sources_states = 0, {}
        if self._source is not None:
            self._source.manual_seed(seed)
        return super().manual_seed(seed)  # type: ignore[return-value]

    def get_offset(self) -> int:
        """The offset, which advances if torch has drawn numbers since the last call."""
        with torch._C.DisableTorchFunction():
            now = _CpuGenerator.get_state(self._source or self)
            while not self._sources_states.setdefault(self._key, now).equal(now):
                self._offset += 4
        return self._offset

    def set_offset(self, offset: int) -> GpuGenerator:
        self._offset = int(offset)
        if (state := self._sources_states.get(self._key)) is not None:
            _CpuGenerator.set_state(self._source or self, state)
        return self

    def get_state(self) -> torch.Tensor:
        words = [self.initial_seed(), self.get_offset()]
        return note_on_host(torch.tensor(words, dtype=torch.uint64, device="cpu").view(torch.uint8))  # type: ignore[no-any-return]

    def set_state(self, state: torch.Tensor) -> GpuGenerator:
        seed, offset = state.view(torch.uint64).tolist()
        if seed != self.initial_seed():
            known = self._sources_states
            self.manual_seed(seed)._sources_states = known
        return self.set_offset(offset)

    @property
    def _key(self) -> tuple[int, int]:
        return self.initial_seed(), self._offset


class _AnyGenerator(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _CpuGenerator)


class Generator(metaclass=_AnyGenerator):
    """Stands for `torch.Generator`."""

    def __new__(cls, device: Any = "cpu") -> Any:
        return GpuGenerator() if torch.device(device).type == "cuda" else _CpuGenerator(device)


def random_answers() -> dict[str, Any]:
    """The replacements for the random-number functions of `torch.cuda`."""
    default = GpuGenerator(torch.default_generator)
    return {
        "default_generators": (default,),
        **dict.fromkeys(("manual_seed", "manual_seed_all"), default.manual_seed),
        "initial_seed": default.initial_seed,
        "get_rng_state": lambda device=None: default.get_state(),
        "set_rng_state": lambda state, device=None: default.set_state(state),
        "get_rng_state_all": lambda: [default.get_state()],
        "set_rng_state_all": lambda states: default.set_state(states[0]),
    }

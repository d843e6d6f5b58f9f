"""Times `persistent` Triton kernels against plain grids, static strides and torch. Needs a GPU."""

import sys

from .harness import timing

try:
    import triton

    from .workloads.triton.launches import WORKLOADS, Launch, Workload
except ImportError as missing:
    sys.exit(f"error: this benchmark needs {missing.name}; install it")

_HELD_SMS = 16


def _checked_launches(workload: Workload) -> dict[tuple[str, int], Launch]:
    forms = {"plain": workload.plain, "static": workload.static, "ours": workload.persistent}
    launches = {(name, i): it for name, own in forms.items() for i, it in enumerate(own)}
    expected = workload.library().float()
    for (name, _), launch in launches.items():
        workload.output.fill_(float("nan"))
        launch()
        error = (workload.output.float() - expected).norm() / expected.norm()
        if not error < 2e-3:
            sys.exit(f"error: the {name} kernel is off by {error:.2g} of torch's result")
    return launches | {("torch", 0): workload.library}


def _fastest(launches: dict[tuple[str, int], Launch], held_sms: int) -> dict[str, float]:
    times = timing.median_us(launches, held_sms=held_sms)
    return {name: min(us for (own, _), us in times.items() if own == name) for name, _ in times}


def compare_kernels() -> None:
    print(f"{'':30}{'idle GPU, us':^46}|{f'{_HELD_SMS} SMs held, us':^38}")
    columns = f"{'plain':>8}{'static':>8}{'ours':>8}"
    print(f"{'':30}{columns}{'torch':>8}{'best / ours':>13} |{columns}{'static / ours':>15}")
    for name, build in WORKLOADS.items():
        launches = _checked_launches(build())
        idle, held = _fastest(launches, 0), _fastest(launches, _HELD_SMS)
        print(
            f"{name:30}{''.join(f'{us:8.1f}' for us in idle.values())}"
            f"{min(idle['plain'], idle['static']) / idle['ours']:13.3f} |"
            f"{''.join(f'{held[it]:8.1f}' for it in ('plain', 'static', 'ours'))}"
            f"{held['static'] / held['ours']:15.2f}"
        )


def main() -> None:
    timing.gpu_target()
    print(f"{timing.gpu_name()}, Triton {triton.__version__}")
    compare_kernels()


if __name__ == "__main__":
    main()

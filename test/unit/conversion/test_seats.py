"""A captured launch finds a counter that no other execution of it has, or does without one."""

import numpy as np
import pytest

from clc_passes.contract.convention import COUNTER_SPACING, MAY_OVERLAP_BIT
from clc_passes.sim import simulator as simulator_module
from clc_passes.sim.arguments import configure
from clc_passes.sim.engine.layout import Buffer
from tools.loop_forms import Form, Tally

SEATS = COUNTER_SPACING // 16
OWN = 2  # The simulator's %gridid is 1.
FORMS = [
    Form("atomic", "sm_90"),
    Form("atomic", "sm_90", claim="early", uses_shared_memory=True),
    Form("atomic", "sm_90", even_tiles=True),
    Form("atomic", "sm_90", roles=(1, 0), issuer=1),
    Form("clc-standin", "sm_90a", cluster=(2, 1, 1)),
]


def pass_seats(monkeypatch, seats):
    def with_seats(*arguments, **options):
        config = configure(*arguments, **options)
        config.words[-1] = MAY_OVERLAP_BIT | (0 if seats is None else seats.ctypes.data)
        if seats is not None:
            config.buffers.append(Buffer("the seats", seats, False))
        return config

    monkeypatch.setattr(simulator_module, "configure", with_seats)


@pytest.mark.parametrize("form", FORMS, ids=range(len(FORMS)))
def test_other_executions_seats_are_left_alone(monkeypatch, form):
    simulator = form.simulator()
    for taken in (0, 1, SEATS - 1, SEATS):
        seats = np.zeros((SEATS, 2), np.uint64)
        seats[:taken] = 5, 77  # in the middle of their draws
        expected = seats.copy()
        expected[taken : taken + 1] = 0, OWN
        pass_seats(monkeypatch, seats)
        for replay in range(2):
            Tally(form, (11, 2, 1)).run(simulator, workers=3, seed=replay)
            np.testing.assert_array_equal(seats, expected)


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
def test_no_counter_at_all_gives_a_fixed_stride(monkeypatch, target):
    form = Form("atomic", target, threads=1)
    pass_seats(monkeypatch, None)
    tally = Tally(form, (20, 1, 1))
    tally.run(form.simulator(), workers=3)
    np.testing.assert_array_equal(tally.previous.ravel()[3:], np.arange(17))

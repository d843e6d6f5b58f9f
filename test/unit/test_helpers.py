"""The helper ops give the right values in the simulator."""

import helper_cases
import pytest

from clc_passes import Kernel


def test_bulk_reduce():
    helper_cases.check_bulk_reduce(Kernel.simulate, "sm_90")


@pytest.mark.parametrize("target", ["sm_80", "sm_90", "gfx942"])
@pytest.mark.parametrize("vector", helper_cases.PACKED_FORMS)
def test_packed_atomic_add(vector, target):
    helper_cases.check_packed_atomic_add(Kernel.simulate, target, vector)


@pytest.mark.parametrize("target", ["sm_75", "gfx90a", "gfx1201"])
def test_queries(target):
    helper_cases.check_queries(Kernel.simulate, target, blocks=3, sms=3, workers=3)


@pytest.mark.parametrize(("target", "sms"), [("gfx942", 140), ("gfx1100", 40), ("gfx1250", 40)])
def test_sm_id_packs_several_fields(target, sms):
    helper_cases.check_queries(Kernel.simulate, target, sms, sms, block=(1, 1), workers=sms)

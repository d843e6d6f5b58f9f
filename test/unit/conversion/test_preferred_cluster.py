"""One kernel serves clusters of its preferred shape, and of a fallback that divides it."""

import dataclasses

import pytest

from clc_passes.conversion.machines.base import Machine
from clc_passes.dialect.kernel import kernels_in
from clc_passes.ir.builder import Builder
from tools.loop_forms import Form, Tally

PREFERRED = (2, 2, 1)


@pytest.mark.parametrize("launched", [PREFERRED, (2, 1, 1), (1, 1, 1)], ids=str)
@pytest.mark.parametrize(
    "options", [{"roles": (1, 0), "swizzle": 2, "has_tile_count": True}, {"target": "sm_100"}]
)
def test_every_tile_runs_once(monkeypatch, launched, options):
    monkeypatch.setattr(Machine, "cluster_may_shrink", True)
    form = Form(cluster=PREFERRED, **options)
    module = form.lowered()
    (kernel,) = kernels_in(module)
    kernel.attributes["known_cluster_size"] = Builder.before(kernel).attribute(
        "array<i32: {}, {}, {}>".format(*launched)
    )

    tally = Tally(form, (3, 3, 1), 2 if form.has_tile_count else None)
    tally.form = dataclasses.replace(form, cluster=launched)
    tally.run(form.simulator(module), workers=2)

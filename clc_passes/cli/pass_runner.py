"""Runs our passes and MLIR's in any mix.

A Python pass can be neither named in a pipeline string nor nested, so each pass gets a
`PassManager` of its own. That also lets the clc verifier run between any two.
"""

import argparse
import re
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from ..analysis.verification import verify
from ..compiler.outlining import loops_open_to_symbols
from ..ir.bindings import UPSTREAM, Context, Operation
from ..ir.pass_base import Pass
from ..ir.traversal import children
from ..passes import PASSES
from . import registry
from .phases import Phases
from .pipeline_text import Step, closing_brace, make_pass, option_fields
from .tool import UsageError

_TOP_MODULE = "builtin.module"
_SYMBOL_PASSES = ("inline", "symbol-dce", "duplicate-function-elimination", "gpu-kernel-outlining")
"""MLIR's passes that must see which symbols a loop's body uses."""


class PassError(Exception):
    """The named pass failed. Its messages went to the context's diagnostic handler."""


@dataclass(frozen=True)
class Job:
    """A pass whose name and options have been checked. `ours` is None for one of MLIR's."""

    step: Step
    ours: Pass | None = None

    @classmethod
    def of(cls, ours: Pass, anchors: tuple[str, ...] = ()) -> "Job":
        values = {name: getattr(ours, it.name) for name, it in option_fields(type(ours)).items()}
        options = " ".join(f"{name}={it}" for name, it in values.items() if it not in ("", None))
        return cls(Step(ours.name, options, anchors), ours)


def make_job(step: Step, context: Context, nest: bool) -> Job:
    """Check a step's name and options.

    With `nest`, a pass that only runs on one kind of op is nested under that op. `mlir-opt` does
    the same for a pass that is given as a flag.
    """
    if step.name in PASSES:
        return Job.of(make_pass(PASSES[step.name], step.options), step.anchors)
    registry.check_pass(step.name)
    # A stray brace would end the options early, and MLIR would parse the rest as more passes.
    if closing_brace(f"{{{step.options}}}", 0) != len(step.options) + 1:
        raise UsageError(f"pass '{step.name}' has unbalanced braces in '{step.options}'")
    try:
        _pass_manager(_TOP_MODULE, context).add(str(step))
    except ValueError as error:
        if not (anchor := re.search(r"restricted to '([\w.]+)'", str(error))):
            raise UsageError(_bad_options(step, str(error))) from None
        if not nest:
            raise UsageError(
                f"pass '{step.name}' runs only on '{anchor[1]}'; "
                f"nest it, as in '{anchor[1]}({step.name})'"
            ) from None
        return make_job(replace(step, anchors=(anchor[1],)), context, nest=False)
    return Job(step)


def _bad_options(step: Step, complaint: str) -> str:
    if unknown := re.search(r"no such option (.*)", complaint):
        hint = registry.option_suggestion(step.name, unknown[1])
        return f"pass '{step.name}' has no option '{unknown[1]}'; {hint}"
    return f"pass '{step.name}' cannot take the options '{step.options}'; see --list-passes"


def _pass_manager(anchor: str, context: Context) -> Any:
    return UPSTREAM.submodule("passmanager").PassManager(anchor, context)


def dump_pipeline(jobs: list[Job]) -> None:
    steps = ",\n".join(f"  {job.step}" for job in jobs)
    print(f"Pass Manager with {len(jobs)} passes:\n{_TOP_MODULE}(\n{steps}\n)\n", file=sys.stderr)


def run_jobs(
    jobs: Iterable[Job], module: Operation, flags: argparse.Namespace, phases: Phases
) -> None:
    for job in jobs:
        with phases.during(job.step.name):
            for root in _ops_at_anchors(module, job.step.anchors) if job.ours else [module]:
                _run_job(job, root, flags)
        if flags.verify_each:
            with phases.during("Verifier"):
                verify(module)


def _ops_at_anchors(root: Operation, anchors: tuple[str, ...]) -> list[Operation]:
    ops = [root]
    for anchor in anchors:
        ops = [child for op in ops for child in children(op) if _is_anchor(child, anchor)]
    return ops


def _is_anchor(op: Operation, anchor: str) -> bool:
    if anchor == "any":
        return op.name in (_TOP_MODULE, "gpu.module") or "function_type" in op.attributes
    return op.name == anchor


def _run_job(job: Job, root: Operation, flags: argparse.Namespace) -> None:
    manager = _pass_manager(root.name, root.context)
    manager.enable_verifier(flags.verify_each)
    if job.ours:
        job.ours.add_to(manager)
    else:
        manager.add(str(job.step))
    before = flags.mlir_print_ir_before_all or job.step.name in flags.mlir_print_ir_before
    after = flags.mlir_print_ir_after_all or job.step.name in flags.mlir_print_ir_after
    # Alone, these two flags mean every pass.
    if flags.mlir_print_ir_after_failure or flags.mlir_print_ir_after_change:
        after = after or not flags.mlir_print_ir_after
    if before or after:
        manager.enable_ir_printing(
            print_before_all=before,
            print_after_all=after,
            print_module_scope=flags.mlir_print_ir_module_scope,
            print_after_change=flags.mlir_print_ir_after_change,
            print_after_failure=flags.mlir_print_ir_after_failure,
            enable_debug_info=flags.mlir_print_debuginfo,
            print_generic_op_form=flags.mlir_print_op_generic,
        )
    try:
        with loops_open_to_symbols(root) if job.step.name in _SYMBOL_PASSES else nullcontext():
            manager.run(root)
    except UPSTREAM.ir.MLIRError:
        raise PassError(job.step.name) from None

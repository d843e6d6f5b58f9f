"""`clc-opt`: mlir-opt with the clc passes, which can also compile to a GPU binary."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence

from ..compiler import pipeline, source
from ..compiler.diagnostics import Diagnostic, DiagnosticError, collecting, reporting
from ..errors import CompileError
from ..hardware.targets import find_target
from ..ir.bindings import Operation
from . import registry, tool
from .expectations import disagreements, parse_expectations
from .opt_flags import SPLIT_MARKER, parse_flags
from .pass_runner import Job, PassError, dump_pipeline, make_job, run_jobs
from .phases import Phases
from .pipeline_text import parse_pipeline
from .tool import STANDARD_STREAM, UsageError

_BINARY_FORMATS = ("cubin", "hsaco")


def main(arguments: Sequence[str] | None = None) -> int:
    given = sys.argv[1:] if arguments is None else arguments
    return tool.exit_status("clc-opt", lambda: _run(parse_flags(given)))


def _run(flags: argparse.Namespace) -> bool:
    if flags.list_passes:
        listing = f"Passes of clc-passes:\n{registry.our_passes()}\n{registry.upstream_passes()}"
        tool.write(STANDARD_STREAM, listing)
        return True
    if flags.show_dialects:
        tool.write(STANDARD_STREAM, f"Available Dialects: {','.join(registry.dialect_names())}\n")
        return True
    _check_output(flags)
    phases = Phases()
    return phases.guard("clc-opt", lambda: _process(flags, phases))


def _process(flags: argparse.Namespace, phases: Phases) -> bool:
    driver = _Driver(flags, phases)
    if flags.input == STANDARD_STREAM and os.isatty(0):
        print("(reading from stdin: Ctrl-D ends the input)", file=sys.stderr)
    text = tool.read_text(flags.input, source.MAX_INPUT_CHARACTERS)
    outputs, verdicts = zip(
        *map(driver.process, _chunks(text, flags.split_input_file)), strict=True
    )
    if all(verdicts) or flags.output == STANDARD_STREAM:
        tool.write(flags.output, f"{SPLIT_MARKER}\n".encode().join(outputs))
    if flags.mlir_timing:
        print(phases.report(), file=sys.stderr)
    return all(verdicts)


def _check_output(flags: argparse.Namespace) -> None:
    if flags.emit in _BINARY_FORMATS:
        if flags.output == STANDARD_STREAM and os.isatty(1):
            raise UsageError(f"a {flags.emit} is binary and would garble the terminal; add -o FILE")
        if flags.split_input_file and not flags.verify_diagnostics:
            raise UsageError(f"one {flags.emit} cannot hold several chunks; split the file itself")
    # With --verify-diagnostics, a run that succeeds may have no output.
    keeps_source = flags.emit == "mlir" and not flags.verify_diagnostics
    if not keeps_source and tool.is_same_file(flags.input, flags.output):
        raise UsageError(f"-o would overwrite the input '{flags.input}'; name another file")


def _chunks(text: str, marker: str | None) -> Iterator[str]:
    """Split the input. Each chunk is padded, so that it keeps its lines and columns in the file."""
    padding = ""
    for chunk in text.split(marker) if marker else [text]:
        yield padding + chunk
        passed = f"{padding}{chunk}{marker}"
        padding = "\n" * passed.count("\n") + " " * len(passed.rpartition("\n")[2])


class _Driver:
    """Checks the passes and the target once, then takes each chunk through them."""

    def __init__(self, flags: argparse.Namespace, phases: Phases) -> None:
        self.flags = flags
        self.filename = tool.display_name(flags.input)
        self.phases = phases
        self.target = None if flags.target is None else find_target(flags.target)
        lowering = pipeline.lowering_passes(flags.strategy or "auto") if self.target else []
        self.lowering = [Job.of(it) for it in lowering]
        self.jobs = self._jobs()
        for name in (*flags.mlir_print_ir_before, *flags.mlir_print_ir_after):
            registry.check_pass(name)
        if flags.dump_pass_pipeline:
            dump_pipeline(self.jobs + self.lowering)

    def _jobs(self) -> list[Job]:
        text = self.flags.pass_pipeline
        steps = self.flags.passes if text is None else parse_pipeline(text)
        context = source.new_context() if steps else None
        return [make_job(step, context, nest=text is None) for step in steps]

    def process(self, chunk: str) -> tuple[bytes, bool]:
        """The chunk's output, empty after an error, and whether it counts as a success."""
        diagnostics: list[Diagnostic] = []
        output = None
        try:
            with reporting():
                output = self._compile(chunk, diagnostics)
        except DiagnosticError as error:
            diagnostics += error.diagnostics
        except CompileError as error:
            tool.report("clc-opt", error)
            return b"", False
        succeeded = output is not None
        if mode := self.flags.verify_diagnostics:
            with reporting({self.filename: chunk}):
                expectations = parse_expectations(chunk, self.filename)
            diagnostics = disagreements(expectations, diagnostics, mode == "only-expected")
            succeeded = not diagnostics
        for diagnostic in diagnostics:
            print(diagnostic.render({self.filename: chunk}), file=sys.stderr)
        return output or b"", succeeded

    def _compile(self, chunk: str, diagnostics: list[Diagnostic]) -> bytes | None:
        with self.phases.during("Parser"):
            module = source.parse(chunk, self.filename, self.flags.allow_unregistered_dialect)
        try:
            with collecting(module.context, diagnostics):
                for job in self.jobs:
                    if job.ours:
                        self._prepare(module)
                    run_jobs([job], module, self.flags, self.phases)
                if self.target:
                    self._prepare(module)
                    pipeline.attach_target(module, self.target)
                    run_jobs(self.lowering, module, self.flags, self.phases)
        except PassError as name:
            if not any(it.severity == "error" for it in diagnostics):
                diagnostics.append(Diagnostic.at(module.location, f"pass '{name}' failed"))
            return None
        with self.phases.during("Output"):
            output = self._emit(module)
        return output.encode() if isinstance(output, str) else output

    def _prepare(self, module: Operation) -> None:
        """Outline launches.

        The clc passes need that, and any earlier pass may have made a launch.
        """
        if self.target:
            with self.phases.during("Outlining"):
                pipeline.prepare(module)

    def _emit(self, module: Operation) -> str | bytes:
        if self.target and self.flags.emit != "mlir":
            return pipeline.emit(module, self.target, self.flags.emit)
        text = module.get_asm(
            binary=True,
            enable_debug_info=self.flags.mlir_print_debuginfo,
            print_generic_op_form=self.flags.mlir_print_op_generic,
            use_local_scope=self.flags.mlir_print_local_scope,
        )
        return text + b"\n"


if __name__ == "__main__":
    sys.exit(main())

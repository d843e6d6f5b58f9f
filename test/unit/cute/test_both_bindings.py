"""The core lowering tests' inputs give the same result in upstream's MLIR and in CuTe DSL's."""

import re
from pathlib import Path

import pytest

from clc_passes.compiler import source
from clc_passes.compiler.brackets import expose_symbols
from clc_passes.conversion import lower_helpers, lower_loop
from clc_passes.frontend import Lack
from clc_passes.ir.bindings import UPSTREAM, Bindings, bindings_of, unwrapped
from clc_passes.ir.traversal import descendants
from clc_passes.passes import LowerHelpers, LowerPersistentLoop, MakePersistent, Verify

CUTE = Bindings("cutlass._mlir")
ROOT = Path(__file__).parents[3]
LIT = ROOT / "test" / "lit"
VALID = [
    # A plan takes the address of a memref, for which CuTe DSL has no op.
    *sorted(set(ROOT.glob("kernels/*.mlir")) - set(ROOT.glob("kernels/*_split.mlir"))),
    *sorted(set(LIT.glob("conversion/persistent-loop*")) - set(LIT.glob("conversion/*-host*"))),
    LIT / "conversion" / "helpers.mlir",
    LIT / "conversion" / "helpers-bulk.mlir",
]
LOWERINGS = [
    ("sm_100a", "clc"),
    ("sm_120", "clc"),
    *(("sm_90a", it) for it in ("atomic", "static", "grid", "clc-standin")),
]


@pytest.fixture(autouse=True)
def same_back_end(monkeypatch):
    """In a vendored package the passes assume a back end that lacks more."""
    for module in (lower_helpers, lower_loop):
        monkeypatch.setattr(module, "assumed_lacks", lambda _: Lack.NONE)


def chunks(path):
    return path.read_text(encoding="utf-8").split("// -----")


def portable(text):
    """CuTe DSL has no memref dialect, so those ops are spelt as it spells unregistered ones."""
    context = source.new_context()
    generic = UPSTREAM.ir.Module.parse(expose_symbols(text), context).operation.get_asm(
        print_generic_op_form=True
    )
    hidden = re.sub(r'"memref\.(.*?)<\{(.*)\}>', r'"memref.\1{\2}', generic)
    hidden = hidden.replace('"memref.', '"hidden.')
    return str(UPSTREAM.ir.Module.parse(hidden, context)).replace('"hidden.', '"memref.')


def run(bindings, text, *passes):
    """The module's ops with their types and wiring, or else the diagnostic."""
    ir = bindings.ir
    with ir.Context() as context, ir.Location.unknown():
        context.allow_unregistered_dialects = True
        module = ir.Module.parse(text)
        assert bindings_of(module.operation) == bindings
        manager = bindings.submodule("passmanager").PassManager()
        for each in passes:
            each.add_to(manager)
        try:
            manager.run(module.operation)
        except ir.MLIRError as error:
            return error.error_diagnostics[0].message
        return outline(module.operation)


def outline(module):
    numbers, lines = {}, []
    for op in descendants(module):
        values = unwrapped(op.operands) + unwrapped(op.results)
        wiring = [(numbers.setdefault(it, len(numbers)), str(it.type)) for it in values]
        constant = str(op.attributes["value"]) if op.name == "arith.constant" else None
        lines.append((op.name.replace("barrier0", "barrier"), wiring, constant))
    return lines


def same_in_both(text, *passes):
    text = portable(text)
    result = run(UPSTREAM, text, *passes)
    assert run(CUTE, text, *passes) == result
    return result


@pytest.mark.parametrize("path", VALID, ids=lambda path: path.stem)
def test_lowering(path):
    for text in chunks(path):
        for target, strategy in LOWERINGS:
            if "max_workers" in text and strategy in ("clc", "grid"):
                continue
            lowered = same_in_both(
                text, LowerPersistentLoop(strategy, target), LowerHelpers(target)
            )
            assert isinstance(lowered, list), lowered
            assert not [name for name, *_ in lowered if name.startswith("clc.")]


def test_raw_ops():
    (text,) = chunks(LIT / "conversion" / "raw-ops.mlir")
    names = [name for name, *_ in same_in_both(text, LowerHelpers("sm_100a"))]
    assert "nvvm.clusterlaunchcontrol.try.cancel" in names


def test_make_persistent():
    (text,) = chunks(LIT / "transforms" / "make-persistent.mlir")
    assert "clc.persistent_loop" in [name for name, *_ in same_in_both(text, MakePersistent())]


@pytest.mark.parametrize("name", ["invalid-ops", "invalid-roles", "invalid-kernels"])
def test_diagnostics(name):
    for text in chunks(LIT / "dialect" / f"{name}.mlir"):
        if expected := re.search(r"expected-error.*?\{\{(.*)\}\}", text):
            assert expected[1] in same_in_both(text, Verify())

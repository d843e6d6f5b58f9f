"""Kernels given as a body, whose prelude names the usual values."""

import pytest

import clc_passes as clc
from clc_passes.compiler import pipeline, source
from clc_passes.dialect.kernel import PLAIN_REASON, convention_of, kernels_in
from clc_passes.hardware.targets import find_target
from clc_passes.passes import MakePersistent

_KERNEL = """gpu.module @m {{
  llvm.mlir.global internal @smem() {{addr_space = 3 : i32, alignment = 16}} : !llvm.array<80 x i32>
  {functions}
  gpu.func @k(%p: !llvm.ptr<1>, %q: !llvm.ptr<1>, %n: i32) kernel
      attributes {{known_block_size = array<i32: {threads}, 1, 1> {attributes}}} {{
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %i32 = arith.constant 32 : i32
    %all = arith.constant -1 : i32
    %t = nvvm.read.ptx.sreg.tid.x : i32
    %first = arith.cmpi eq, %t, %zero : i32
    %s = llvm.mlir.addressof @smem : !llvm.ptr<3>
    %bar = llvm.getelementptr %s[64] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i32
    {start}
    %b = nvvm.read.ptx.sreg.ctaid.x : i32
    {body}
    {end}
    gpu.return
  }}
}}"""


class Written:
    """An ordinary kernel to wrap, or with `loop`, the options of a loop around the body."""

    def __init__(self, body, functions="", loop=None, threads=64, attributes=""):
        start = end = ""
        if loop is not None:
            start = '"clc.persistent_loop"() ({\n^bb0(%x: index, %y: index, %z: index):'
            end = f'"clc.yield"() : () -> () }}) {{{loop}}} : () -> ()'
        self.text = _KERNEL.format(**locals())
        lines = enumerate(self.text.split("\n"), 1)
        self.marked = next((f"k.mlir:{n}:" for n, it in lines if it.endswith("// here")), None)

    def lowered(self, strategy="auto", target="sm_100a"):
        module = source.parse(self.text, "k.mlir")
        MakePersistent().apply(module)
        pipeline.lower(module, find_target(target), strategy)
        return module

    def choice(self, *arguments):
        """The strategy, and the recorded reason."""
        module = self.lowered(*arguments)
        (kernel,) = kernels_in(module)
        reason = kernel.attributes[PLAIN_REASON].value if PLAIN_REASON in kernel.attributes else ""
        return convention_of(kernel).strategy, reason

    def compiled(self, target, strategy="auto"):
        return clc.compile(self.text, target, strategy, make_persistent=True, filename="k.mlir")


@pytest.fixture
def written():
    return Written

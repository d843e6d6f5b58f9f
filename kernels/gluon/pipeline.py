"""What the two GEMMs share: their tiling, a ring of buffers, and the partition that fills it."""

from typing import Any, NamedTuple, TypeAlias

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

import clc_passes.triton as clc
from clc_passes.triton import tiles

Matrix: TypeAlias = tma.tensor_descriptor
Shared: TypeAlias = gl.shared_memory_descriptor

# Triton 3.6 has only the long names.
async_load = getattr(tma, "async_load", tma.async_copy_global_to_shared)
async_store = getattr(tma, "async_store", tma.async_copy_shared_to_global)


class Operands(NamedTuple):
    """The descriptors of A and B, their buffers, and two mbarriers for each stage."""

    a: Matrix
    b: Matrix
    a_buffers: Shared
    b_buffers: Shared
    full: Shared
    empty: Shared


class Tiling(NamedTuple):
    """The host's side of a GEMM: the blocks that its descriptors move, and its launch."""

    m: int
    n: int
    k: int
    c_block: list[int]
    stages: int
    num_ctas: int = 1

    @property
    def blocks(self) -> dict[str, list[int]]:
        return {"a": [self.m, self.k], "b": [self.n, self.k], "c": self.c_block}

    @property
    def layout(self) -> Any:
        """A pair of blocks shares each buffer by its rows."""
        return gl.NVMMASharedLayout(128, 16, rank=2, cga_layout=[[1, 0]] * (self.num_ctas - 1))

    def grid(self, c: Any) -> tuple[int, int]:
        return triton.cdiv(c.shape[1], self.n), triton.cdiv(c.shape[0], self.m)

    def arguments(self, *a_b_c: Any) -> list[Any]:
        pairs = zip(a_b_c, self.blocks.values(), strict=True)
        return [*(TensorDescriptor.from_tensor(*it, self.layout) for it in pairs), self.stages]

    def launch(self, kernel: Any, a: Any, b: Any, **options: Any) -> Any:
        c = a.new_empty(len(a), len(b))
        kernel[self.grid(c)](*self.arguments(a, b, c), num_ctas=self.num_ctas, **options)
        return c

    @property
    def signature(self) -> dict[str, str]:
        return {name: f"tensordesc<fp16{it},{self.layout!r}>" for name, it in self.blocks.items()}

    def compile(self, kernel: Any, target: str, **options: Any) -> Any:
        constexprs = {"STAGES": self.stages}
        return clc.compile(
            kernel, self.signature, constexprs, target, num_ctas=self.num_ctas, **options
        )


@gluon.jit
def buffers_for(matrix: Matrix, COUNT: gl.constexpr) -> Shared:
    block: gl.constexpr = matrix.block_shape
    return gl.allocate_shared_memory(matrix.dtype, [COUNT, block[0], block[1]], matrix.layout)


@gluon.jit
def start_pipeline(
    a: Matrix, b: Matrix, full: Shared, empty: Shared, READERS: gl.constexpr
) -> Operands:
    STAGES: gl.constexpr = full.shape[0]
    a_buffers = buffers_for(a, STAGES)
    b_buffers = buffers_for(b, STAGES)
    for stage in gl.static_range(STAGES):
        mbarrier.init(full.index(stage), count=1)
        mbarrier.init(empty.index(stage), count=READERS)
    return Operands(a, b, a_buffers, b_buffers, full, empty)


@gluon.jit
def stage_and_phase(step: gl.tensor, barriers: Shared) -> tuple:
    STAGES: gl.constexpr = barriers.shape[0]
    count = gl.to_tensor(step).to(gl.uint32)
    return (count % STAGES).to(gl.int32), (count // STAGES & 1).to(gl.int32)


@gluon.jit
def store_part(
    c: Matrix, buffer: Shared, part: gl.tensor, row: gl.tensor, column: gl.tensor
) -> None:
    """Store one part of a tile. Two buffers alternate, so one earlier store may be running."""
    tma.store_wait(1)
    buffer.store(part)
    fence_async_shared()
    async_store(c, [row, column], buffer)


@gluon.jit
def load_tile(operands: Operands, step: gl.tensor, row: gl.tensor, column: gl.tensor) -> gl.tensor:
    """`step` counts the stages that the worker has filled, over all of its tiles."""
    a, b = operands.a, operands.b
    BYTES: gl.constexpr = (a.block_type.nbytes + b.block_type.nbytes) // gl.num_ctas()
    for depth in range(0, a.shape[1], a.block_shape[1]):
        stage, phase = stage_and_phase(step, operands.full)
        full = operands.full.index(stage)
        mbarrier.wait(operands.empty.index(stage), phase ^ 1)
        mbarrier.expect(full, BYTES)
        async_load(a, [row * a.block_shape[0], depth], full, operands.a_buffers.index(stage))
        async_load(b, [column * b.block_shape[0], depth], full, operands.b_buffers.index(stage))
        step += 1
    return step


@gluon.jit
def load(operands: Operands) -> None:
    step = 0
    for _ in range(tiles(issuer=True)):
        step = load_tile(operands, step, gl.program_id(1), gl.program_id(0))

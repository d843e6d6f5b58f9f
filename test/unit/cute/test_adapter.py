"""What `tiles()` and the helpers accept in a CuTe DSL kernel, and how they refuse the rest."""

import inspect
import re
import runpy
import subprocess
import sys
import textwrap

import cutlass
import pytest
from cutlass import cute

import clc_passes as clc
from clc_passes.cute import tiles
from clc_passes.dialect.loop import LOOP as LOOP_OP

pytestmark = pytest.mark.filterwarnings("ignore:Dynamic variable in block size")

PROGRAM = """\
import cutlass
from cutlass import Float32, Int32, Int64, cute
from clc_passes.cute import *
from clc_passes.helpers import Asm
from kernels.cute.common import SmemAllocator

@cute.kernel
def kernel(x: cute.Tensor):
    t = cute.arch.thread_idx()[0]
{body}

@cute.jit
def launch(x: cute.Tensor):
    n = cute.size(x)
{host}
"""
LAUNCH = "kernel(x).launch(grid=(n, 1, 1), block=(64, 1, 1))"
LOOP = "for i in range(tiles()):\n    x[i] = 1.0"
INTEGERS = """source = SmemAllocator().allocate_array(Int32, 4)
integers = cute.recast_ptr(x.iterator, dtype=Int32)
"""


@pytest.fixture
def compile_(tmp_path):
    def run(body, host=LAUNCH, target="sm_100a"):
        body, host = (textwrap.indent(textwrap.dedent(it).strip(), "    ") for it in (body, host))
        path = tmp_path / f"núcleo{len(list(tmp_path.iterdir()))}.py"
        path.write_text(PROGRAM.format(body=body, host=host), encoding="utf-8")
        x = cute.runtime.make_fake_compact_tensor(cutlass.Float32, (cute.sym_int(),))
        options = f"--gpu-arch {target} --keep-ptx --dump-dir {tmp_path}"
        return cute.compile(runpy.run_path(str(path))["launch"], x, options=options).__ptx__

    return run


def launch_with(option):
    return f"{LAUNCH[:-1]}, {option})"


def barriers(ptx):
    return ptx.count("bar.sync") + ptx.count("barrier.sync")


@pytest.mark.parametrize("target", ["sm_80", "sm_90", "sm_100a", "sm_120"])
def test_carries_numbers_vectors_and_tensors(compile_, target):
    ptx = compile_(
        """
        total, sums, view = Int64(0), cute.full(4, 0.0, Float32), x
        for i in cutlass.range(tiles()):
            total += i
            sums += view[t]
            view = cute.make_tensor(view.iterator + 1, view.layout)
            while total > 99:
                total -= 7
        view[t] = Float32(total) + sums[3]
        """,
        target=target,
    )
    assert "add.f32" in ptx or "add.rn.f32" in ptx
    assert ("try_cancel" in ptx) == (target in ("sm_100a", "sm_120"))


def test_only_tiles_with_shared_memory_end_in_a_barrier(compile_):
    body = """
        buffer = {}
        for i in range(tiles(strategy="static", overlap_tiles={})):
            buffer[t] = x[i]
            x[i] = buffer[i]
        """
    shared = "SmemAllocator().allocate_tensor(Float32, cute.make_layout(64))"
    cases = [(shared, False), (shared, True), ("x", False)]
    assert [barriers(compile_(body.format(*case))) for case in cases] == [1, 0, 0]


def test_launches_in_host_control_flow(compile_):
    host = f"""
        {LAUNCH}
        for _ in range(n):
            if n > 3:
                kernel(x).launch(grid=(4, 2, 1), block=(n, 1, 1), cluster=(2, 1, 1))
        """
    assert compile_(LOOP, host, "sm_90a").count(".entry") == 2


def test_a_counter_is_not_touched_while_the_previous_kernel_runs(compile_):
    ptx = compile_(LOOP, launch_with("use_pdl=True"), "sm_90a")
    assert ptx.index("griddepcontrol.wait") < ptx.index("atom")
    assert "griddepcontrol" not in compile_(LOOP, launch_with("use_pdl=True"), "sm_100a")


@pytest.mark.parametrize("target", ["sm_100a", "sm_90"])
def test_a_preferred_cluster_shape_holds_under_clc(compile_, target):
    ptx = compile_(LOOP, launch_with("cluster=(4, 1, 1), fallback_cluster=(2, 1, 1)"), target)
    is_mixed = target == "sm_100a"
    assert ("%cluster_nctarank" in ptx) == is_mixed
    assert ptx.count("arrive.expect_tx") == (4 if is_mixed else 2)


def test_the_place_in_a_cluster_may_be_read_before_the_loop(compile_):
    body = "half = cute.arch.block_idx()[0] % 2\nfor i in range(tiles()):\n    x[i + half] = 1.0"
    assert "try_cancel" in compile_(body, launch_with("cluster=(4, 1, 1)"))
    with pytest.raises(clc.CompileError, match=r"block_idx\(\) is outside"):
        compile_(body, launch_with("cluster=(3, 1, 1)"))


def test_a_name_that_held_a_block_index_may_be_used_again(compile_):
    read = "b = cute.arch.block_idx()[0]"
    loop = f"for _ in range(tiles()):\n    {read}\n    x[b] = 1.0"
    with_stale_read, without = (compile_(it).split("{", 1)[1] for it in (f"{read}\n{loop}", loop))
    assert with_stale_read.count("\n") == without.count("\n") and "try_cancel" in without


def test_every_attribute_of_the_loop_is_a_keyword(compile_):
    assert inspect.signature(tiles).parameters.keys() == LOOP_OP.attributes.keys()
    assert re.search(r"selp\.b32.*, 5,", compile_(loop_with("max_batch=5"), target="sm_90a"))


def test_even_tiles_are_not_timed(compile_):
    ptx = compile_(loop_with("even_tiles=True"), target="sm_90a")
    assert "atom." in ptx and "%clock" not in ptx


def test_a_users_assembly_takes_and_gives_numbers(compile_):
    ptx = compile_(
        """
        count = Asm("popc.b32 $count, $bits;", {"bits": "i32"}, {"count": "i32"}, pure=True)
        for i in range(tiles()):
            x[Int32(count(i)) + Int32(count(Int32(7)))] = 1.0
        """
    )
    assert ptx.count("popc.b32") == 2


def test_raw_ops(compile_):
    ptx = compile_(
        """
        response = SmemAllocator().allocate_array(Int64, 3, byte_alignment=16)
        try_cancel(response, response + 2, multicast=True)
        result = load_result(response)
        if is_canceled(result):
            x[first_cta_id(result, 1)] = Float32(cvta_shared(response))
        """
    )
    order = [ptx.index(it) for it in ("multicast", "is_canceled", "bra", "get_first_ctaid::y")]
    assert order == sorted(order)


@pytest.mark.parametrize(
    ("dtype", "kind", "suffix"),
    [("Int32", "min", "s32"), ("Uint32", "max", "u32"), ("Int64", "add", "u64")],
)
def test_bulk_reduce_of_integers(compile_, dtype, kind, suffix):
    body = f"""
        source = SmemAllocator().allocate_array(cutlass.{dtype}, 4, byte_alignment=16)
        destination = cute.recast_ptr(x.iterator, dtype=cutlass.{dtype})
        bulk_reduce(destination, source, 16, kind="{kind}", dtype=cutlass.{dtype})
        """
    assert f"bulk_group.{kind}.{suffix}" in compile_(body)


def test_tensor_memory_is_allocated_before_the_loop(compile_):
    body = f"""{INTEGERS}{LOOP}
    cute.arch.alloc_tmem(32, source)
    cute.arch.relinquish_tmem_alloc_permit()
    cute.arch.dealloc_tmem(cute.arch.retrieve_tmem_ptr(Float32, 16, source), 32)"""
    with pytest.raises(clc.CompileError, match=r"alloc_tmem\(\) must run once.*before the loop"):
        compile_(body)


@pytest.mark.parametrize(
    ("read", "waits"),
    [
        ("cute.arch.atomic_add(x.iterator, Float32(0))", True),
        ("cute.arch.load(x.iterator, Float32, sem='acquire', scope='gpu')", True),
        ("x[Int32(seen)]", False),
    ],
)
def test_tiles_that_wait_get_a_plain_grid(compile_, read, waits):
    body = f"""
        for i in range(tiles()):
            seen = Float32(0)
            while seen < Float32(i):
                seen = {read}
            x[i] = seen
        """
    assert ("try_cancel" not in compile_(body)) == waits


def test_other_kernels_are_left_alone(compile_):
    before = compile_("x[cute.arch.block_idx()[0]] = 1.0")
    compile_(LOOP)
    assert compile_("x[cute.arch.block_idx()[0]] = 1.0") == before
    assert "clc" not in before


def loop_with(options):
    return LOOP.replace("tiles()", f"tiles({options})")


@pytest.mark.parametrize(
    ("body", "host", "message"),
    [
        (loop_with("strategy='fast'"), LAUNCH, "option 'strategy' must be one of"),
        (loop_with("swizzle=t"), LAUNCH, "option 'swizzle' must be an int"),
        (loop_with("strategy='clc'"), LAUNCH, "it needs sm_100 or later"),
        (loop_with("warps=(1, 2)"), LAUNCH, "needs threads up to 96, but the block has 64"),
        (loop_with("warps=(0, 1)"), LAUNCH.replace("64", "n"), "needs a constant block size"),
        ("x[0] = Float32(tiles())", LAUNCH, "must be written `for _ in range(tiles()):`"),
        (LOOP.replace("range(", "range(1, "), LAUNCH, "must be written `for _ in range(tiles()):`"),
        (LOOP.replace("range(tiles())", "tiles()"), LAUNCH, "write `for _ in range(tiles()):`"),
        (f"tile_count(x[0])\n{LOOP}", LAUNCH, "tile_count() expects an integer, found Float32"),
        (f"{LOOP}\n    Asm('exit;')(loc=t.ir_value().location)", LAUNCH, "under an `if` instead"),
        (f"{LOOP}\n{LOOP}", LAUNCH, "is one of 2 loops"),
        (f"if t < 5:\n{textwrap.indent(LOOP, '    ')}", LAUNCH, "is under a condition"),
        (f"for _ in range(2):\n{textwrap.indent(LOOP, '    ')}", LAUNCH, "it can run twice"),
        (f"{LOOP}\nx[cute.arch.block_idx()[0]] = 1.0", LAUNCH, "block_idx() is outside"),
        (f"{LOOP}\n    cute.arch.griddepcontrol_launch_dependents()", LAUNCH, "would signal"),
        (
            f"{INTEGERS}{LOOP}\n    for j in range(i):\n        cute.arch.mbarrier_init(source, 1)",
            LAUNCH,
            "before the loop",
        ),
        (f"{LOOP}\n    cute.arch.warpgroup_reg_alloc(232)", LAUNCH, "once in a block's life"),
        (LOOP, launch_with("cluster=(n, 1, 1)"), "needs a constant cluster shape"),
        (LOOP, launch_with("cooperative=True"), "cannot be cooperative"),
        ("pass", LOOP, "tiles() is called outside a kernel"),
        ("tile_count(3)", LAUNCH, "tile_count() has no tiles() to limit"),
        ("bulk_reduce(x, x, 16)", LAUNCH, "pass tensor.iterator"),
        ("bulk_reduce(x.iterator, x.iterator, 16)", LAUNCH, "source to point to smem, found gmem"),
        ("packed_atomic_add(x.iterator, cute.full(3, 1.0, Float32))", LAUNCH, "vector<3xf32>"),
        (f"{INTEGERS}bulk_reduce(x.iterator, source, 16)", LAUNCH, "found f32 and i32"),
        (f"{INTEGERS}bulk_reduce(integers, source, 16, kind='min')", LAUNCH, "needs a sign"),
        ("bulk_wait(t)", LAUNCH, "'pending' to be a small Python int"),
        ("is_canceled(0)", LAUNCH, "expects what load_result() gives, found int"),
        (f"{INTEGERS}load_result(source)", LAUNCH, "load_result() needs sm_100 or later"),
    ],
)
def test_errors(compile_, body, host, message):
    with pytest.raises(clc.CompileError, match=r"núcleo\d\.py:\d+: error: ") as error:
        compile_(body, host, "sm_90a")
    assert message in str(error.value)


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)


def test_upstream_mlir_is_never_imported():
    done = python(
        "import sys; sys.modules['mlir'] = None\n"
        "from kernels.cute.library import compile_example\n"
        "compile_example('kernels.cute.scatter_add', 'sm_90a')"
    )
    assert done.returncode == 0, done.stderr


def test_a_missing_cute_dsl_names_the_extra():
    done = python("import sys; sys.modules['cutlass'] = None; import clc_passes.cute")
    assert "pip install '.[cute]'" in done.stderr


SPLIT = """
for i in range(tiles()):
    lo, hi = split_range(0, Int64(i) * 64, 4)
    top, sums, at = Float32(-1), cute.make_rmem_tensor(4, Float32), t
    sums.fill(0.0)
    for _ in range(lo, hi, 4):
        top = cute.arch.fmax(top, x[at])
        sums.store(sums.load() + x[at])
        at += 64
    top, _ = join_pieces((top, sums), lambda a, b, c, d: (cute.arch.fmax(a, c), b + d))
    x[t] = top + sums[1]
"""


def test_a_split_with_numbers_tensors_and_a_combine(compile_):
    ptx = compile_(SPLIT)
    assert ptx.count(".entry") == 1 and "redux.sync" in ptx
    assert "membar.gl" in ptx and "membar.sys" not in ptx


DERIVED = """
for i in range(tiles(split=True)):
    top, weight = Float32(float("-inf")), Float32(0)
    for k in range(Int64(i) * 64):
        new = cute.arch.fmax(top, x[64 * k + t])
        weight = weight * cute.math.exp2(top - new) + cute.math.exp2(x[64 * k + t] - new)
        top = new
    x[t] = top + cute.math.log2(weight)
"""


def test_a_split_is_derived(compile_):
    assert "membar.gl" in compile_(DERIVED)
    assert "membar.gl" not in compile_(DERIVED.replace("True", "False"))


def test_a_loop_that_is_not_proved_stays_whole(compile_):
    with pytest.warns(RuntimeWarning, match="leaves the tiles whole.*not rescaled") as found:
        ptx = compile_(DERIVED.replace("top - new", "new - top"))
    assert "membar.gl" not in ptx and any("núcleo" in it.filename for it in found)


def test_a_stated_cost_gives_a_plan(compile_):
    loop = 'for i in range(tiles(order="longest-first")):\n    tile_cost(i * i)\n    x[i] = 1.0'
    assert "redux.sync" in compile_(loop)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("fill(0.0)", "fill(1.0)", "starts from something that each piece would count again"),
        (", b + d)", ", a)", "expects `combine` to return (f32, vector<4xf32>), found (f32, f32)"),
        ("(top, sums),", "(top, sums.load()),", "uses a result of one piece alone"),
        ("(top, sums),", "(top, x),", "expects numbers, TensorSSAs or register tensors"),
        ("at += 64", "at += 64; x[t] = 1.0", "not proved to be apart from"),
        ("x[at]", "x[at + lo]", "depends on where the piece starts"),
        ("Int64(i) * 64", "x[i]", "split_range() expects 'hi' to be an integer, found Float32"),
        ("for i in range(tiles()):", "for i in range(4):", "is in no tiles()"),
    ],
)
def test_refused_splits(compile_, old, new, message):
    with pytest.raises(clc.CompileError, match=re.escape(message)):
        compile_(SPLIT.replace(old, new))

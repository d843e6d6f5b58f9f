"""`torch.compile` on CPU tensors, with a mock of Triton's driver that does a kernel's work."""

import gc
import weakref

import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

import torch
import triton
import triton.language as tl
from torch._dynamo.utils import counters
from torch._higher_order_ops import triton_kernel_wrap
from torch.library import triton_op, wrap_triton
from triton.tools.tensor_descriptor import TensorDescriptor

import clc_passes as clc
from clc_passes.triton import persistent, tiles
from clc_passes.triton.pytorch import op

BACKENDS = ["eager", "aot_eager", "inductor"]


@triton.jit
def add_scaled(x, out, size, factor, BLOCK: tl.constexpr = 4):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = places < size
    tl.store(out + places, tl.load(out + places, mask) + factor * tl.load(x + places, mask), mask)


wrapped = persistent(add_scaled, max_workers=2)


@persistent(max_workers=2)
@triton.jit
def looped(x, out, size, factor, BLOCK: tl.constexpr = 4):
    for _ in range(tiles()):
        add_scaled(x, out, size, factor, BLOCK)


@pytest.fixture(scope="module")
def inductor_cache(tmp_path_factory):
    return str(tmp_path_factory.mktemp("inductor-cache"))


@pytest.fixture(autouse=True)
def mock(gpu, monkeypatch, inductor_cache):
    """Every kernel adds `factor * x` to `out`."""
    record = gpu.launcher_cls

    def launcher_cls(source, metadata):
        def launch(*given):
            record(source, metadata)(*given)
            x, out, _, factor = (getattr(it, "base", it) for it in given[9:13])
            out.data.add_(x.data * factor)

        return launch

    def restart():
        """Leave only what is on disk."""
        torch._dynamo.reset()
        counters.clear()
        op._launches.clear()
        gpu.launches.clear()

    gpu.launcher_cls, gpu.restart = launcher_cls, restart
    gpu.get_benchmarker = lambda: lambda call, quantiles: [call() or -gpu.launches[-1].grid[0]]
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", inductor_cache)
    monkeypatch.setattr("torch.utils._triton.has_triton", lambda **_: True)
    monkeypatch.setattr("torch.utils._triton.has_triton_tensor_descriptor_host_tma", lambda: True)
    for kernel in (add_scaled, wrapped, looped, described):
        kernel.device_caches.clear()
    restart()
    with torch._inductor.config.patch(compile_threads=1):
        yield


def _scaling(kernel, **options):
    def scale(x, out, factor=3.0):
        size = x.numel()
        kernel[lambda meta: (triton.cdiv(size, meta.get("BLOCK", 4)),)](
            x, out, size, factor, **options
        )
        return out

    return scale


def _check(function, size=40, **keywords):
    x, out = torch.arange(float(size)), torch.ones(size)
    assert torch.equal(function(x, out, **keywords), 1 + keywords.get("factor", 3) * x)
    assert torch.equal(x, torch.arange(float(size)))


def _forms(gpu):
    return [(it.metadata.clc_strategy, it.grid[0]) for it in gpu.launches]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kernel", [wrapped, looped], ids=["wrapped", "looped"])
def test_a_launch_keeps_its_loop_and_its_keywords(gpu, kernel, backend):
    scale = _scaling(kernel, strategy="static", num_warps=2)
    _check(torch.compile(scale, backend=backend, fullgraph=True))
    assert _forms(gpu) == [("static", 2)]
    assert gpu.launches[0].metadata.num_warps == 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_dynamic_shapes(gpu, backend):
    scale = _scaling(wrapped, strategy="static")
    compiled = torch.compile(scale, backend=backend, fullgraph=True, dynamic=True)
    for size, factor in [(40, 2.0), (81, 2.0), (17, 0.5)]:
        _check(compiled, size, factor=factor)
    assert [it.arguments[2:6] for it in gpu.launches] == [
        (40, 2.0, 4, 10),
        (81, 2.0, 4, 21),
        (17, 0.5, 4, 5),
    ]
    assert len(op._launches) == 1


def test_a_grid_that_comes_from_data(gpu):
    def scale(x, out, count):
        wrapped[(count.item(),)](x, out, 40, 3.0, strategy="static")

    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        torch.compile(scale, fullgraph=True)(torch.ones(40), torch.ones(40), torch.tensor(7))
    assert gpu.launches[0].arguments[5] == 7


@pytest.mark.parametrize("backend", BACKENDS)
def test_tuning_leaves_no_trace_and_each_config_has_its_grid(gpu, backend):
    configs = [
        triton.Config({"BLOCK": 8, "strategy": "atomic"}),
        triton.Config({"BLOCK": 2, "strategy": "static", "max_workers": 100}),
    ]
    compiled = torch.compile(
        _scaling(triton.autotune(configs, ["size"])(wrapped)), backend=backend, fullgraph=True
    )
    _check(compiled)
    _check(compiled)
    assert _forms(gpu) == [("atomic", 2)] + [("static", 20)] * 3


@pytest.mark.parametrize("is_tuned", [False, True])
def test_heuristics(gpu, is_tuned):
    kernel = triton.heuristics({"BLOCK": lambda given: given["size"] // 5})(wrapped)
    if is_tuned:
        kernel = triton.autotune([triton.Config({})], [])(kernel)
    _check(torch.compile(_scaling(kernel, strategy="static"), fullgraph=True))
    assert gpu.launches[0].arguments[4:6] == (8, 5)


def _tuned(kernel, **options):
    configs = [triton.Config({"BLOCK": it, "strategy": "static"}) for it in (8, 2)]
    return triton.autotune(configs, ["size"], **options)(kernel)


@pytest.mark.parametrize("rebuilt_for", ["nothing", "heuristics", "pruning", "num_warps"])
def test_tuning_follows_the_key(gpu, rebuilt_for):
    kernel, tuning, options = persistent(add_scaled), {}, {}
    if rebuilt_for == "heuristics":
        kernel = triton.heuristics({"max_workers": lambda _: 50})(kernel)
    elif rebuilt_for == "pruning":
        tuning = {"prune_configs_by": {"early_config_prune": lambda configs, *_, **__: configs}}
    elif rebuilt_for == "num_warps":
        options = {"num_warps": 2}
    trials = []
    gpu.get_benchmarker = lambda: lambda call, quantiles: trials.append(call()) or [1.0]
    scale = _scaling(_tuned(kernel, **tuning), **options)
    compiled = torch.compile(scale, backend="aot_eager", fullgraph=True)
    for size in (40, 80, 40, 120):
        _check(compiled, size)
    assert len(trials) == 2 * 3


def test_a_heuristic_of_a_dynamic_size_in_an_op(gpu):
    hinted = triton.heuristics({"BLOCK": lambda given: given["size"] // 5})(persistent(add_scaled))
    kernel = triton.autotune([triton.Config({"strategy": "static"})], [])(hinted)
    compiled = torch.compile(_as_op(kernel), backend="aot_eager", fullgraph=True, dynamic=True)
    for size in (40, 80):
        _check(compiled, size)
    assert [it.arguments[4] for it in gpu.launches] == [8, 16]


def _as_op(kernel):
    @triton_op("clc_tests::scale", mutates_args=["out"])
    def scale(x: torch.Tensor, out: torch.Tensor) -> None:
        torch.library.wrap_triton(kernel)[(10,)](x, out, x.numel(), 3.0)

    def call(x, out):
        scale(x, out)
        return out

    return call


@pytest.mark.parametrize("launching", [_scaling, _as_op])
def test_the_disk_cache_serves_each_kernel_its_own_graph(gpu, launching, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    for workers, hits in [(3, 0), (5, 0), (3, 1)]:
        gpu.restart()
        kernel = persistent(add_scaled, strategy="static", max_workers=workers)
        _check(torch.compile(launching(kernel), fullgraph=True))
        assert _forms(gpu) == [("static", workers)]
        assert counters["inductor"]["fxgraph_cache_hit"] == hits


def test_other_graphs_keep_both_caches(gpu):
    for _ in range(2):
        gpu.restart()
        torch.compile(lambda x: x.t(), fullgraph=True)(torch.ones(2, 3))
    assert counters["aot_autograd"]["autograd_cache_hit"] == 1


@pytest.mark.parametrize("kernel", [add_scaled, wrapped], ids=["plain", "wrapped"])
def test_only_our_launches_are_replaced(kernel):
    def scale(x, out):
        wrap_triton(kernel)[(10,)](x, out, 40, 3.0)

    trace = torch.fx.experimental.proxy_tensor.make_fx(scale, tracing_mode="fake")
    code = trace(torch.ones(40), torch.ones(40)).code
    assert ("clc_passes.launch" in code) == (kernel is wrapped)
    assert ("triton_kernel_wrapper" in code) == (kernel is add_scaled)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_views_and_aliases(mode, dynamic):
    def steps(table):
        wrapped[(2,)](table[0], table[1], 8, 2.0)
        wrapped[(2,)](table[2, 1:], table[2, 1:], 7, 4.0)
        wrapped[(1,)](table[1, 4:], table[0, :4], 4, 1.0)
        wrapped[(1,)](table[:1], table[2:], 8, 1.0)

    with mode():
        expected, found = torch.arange(32.0).view(4, 8), torch.arange(32.0).view(4, 8)
        steps(expected[1:])
        torch.compile(steps, dynamic=dynamic, fullgraph=True)(found[1:])
    assert torch.equal(found, expected)


@pytest.mark.parametrize("backend", BACKENDS[:2])  # Inductor would need a C++ compiler.
def test_an_autograd_function_that_works_in_place(gpu, backend):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return _scaling(looped)(x, torch.zeros_like(x))

        @staticmethod
        def backward(context, gradient):
            return _scaling(looped)(gradient, gradient, 2.0)

    x = torch.arange(40.0, requires_grad=True)
    result = torch.compile(lambda x: Scale.apply(x), backend=backend, fullgraph=True)(x)
    result.backward(torch.ones(40))
    assert torch.equal(result, 3 * x)
    assert torch.equal(x.grad, torch.full([40], 3.0))
    assert [it.grid[0] for it in gpu.launches] == [2, 2]


def test_autograd_does_not_see_a_store_to_a_parameter(gpu):
    weights = torch.ones(40, requires_grad=True)
    torch.compile(_scaling(wrapped), fullgraph=True)(torch.ones(40), weights)
    assert torch.equal(weights, torch.full([40], 4.0))


@persistent
@triton.jit
def described(x, out, size, factor):
    at = [tl.program_id(0) * 4, 0]
    out.atomic_add(at, factor * x.load(at))


def _describing(kind=TensorDescriptor, wrap=lambda kernel: kernel):
    def scale(x, out):
        blocks = [kind.from_tensor(it.view(-1, 8), [4, 8]) for it in (x, out)]
        wrap(described)[(2,)](*blocks, 64, 3.0)
        return out

    return scale


def test_tensor_descriptors(gpu):
    _check(torch.compile(_describing(), fullgraph=True), 64)
    assert gpu.launches[0].arguments[1].block_shape == [4, 8]


def test_tensor_descriptors_in_an_op(gpu):
    @triton_op("clc_tests::described", mutates_args=["out"])
    def scale(x: torch.Tensor, out: torch.Tensor) -> None:
        _describing(wrap=wrap_triton)(x, out)

    compiled = torch.compile(lambda x, out: scale(x, out) or out, fullgraph=True, dynamic=True)
    for size in (64, 128):
        _check(compiled, size)
    assert [list(it.arguments[1].shape) for it in gpu.launches] == [[8, 8], [16, 8]]


def test_a_descriptor_is_rebuilt_by_the_class_that_torch_names(gpu):
    index = triton_kernel_wrap.kernel_side_table.add_kernel(described)
    numbers = triton_kernel_wrap.kernel_side_table.add_constant_args({"size": 64, "factor": 3.0})
    descriptors = dict.fromkeys(["x", "out"], ("stable", ([4, 8], __name__, "PaddedWithNan")))
    tensors = {"x": torch.ones(8, 8), "out": torch.ones(8, 8)}
    triton_kernel_wrap.triton_kernel_wrapper_mutation(
        index, numbers, [(2, 1, 1)], descriptors, tensors
    )
    assert gpu.launches[0].arguments[0].padding == "nan"


class PaddedWithNan(TensorDescriptor):
    @staticmethod
    def from_tensor(tensor, block_shape):
        return TensorDescriptor.from_tensor(tensor, block_shape, "nan")


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("backend", BACKENDS[1:])
@pytest.mark.parametrize(
    "scale",
    [
        _scaling(wrapped),
        _scaling(looped, strategy="atomic"),
        _scaling(_tuned(wrapped)),
        _describing(),
    ],
    ids=["wrapped", "looped", "tuned", "descriptors"],
)
def test_a_launch_lets_go_of_its_tensors(gpu, no_collector, scale, backend):
    """Even a launch that compiles or tunes. Torch's CUDA graphs rely on it."""
    compiled = torch.compile(scale, backend=backend, fullgraph=True)
    for size in (64, 64):
        tensors = [torch.ones(size), torch.ones(size)]
        storages = [weakref.ref(it.untyped_storage()) for it in tensors]
        launched = compiled(*tensors)[0].item()
        gpu.launches.clear()
        tensors.clear()
        assert launched == 4
        assert [it() is None for it in storages] == [True, True]


def test_a_kernel_takes_its_launches_with_it(monkeypatch):
    table = triton_kernel_wrap.kernel_side_table
    kernels = [persistent(add_scaled, strategy="static") for _ in range(2)]
    for at in range(2):
        with monkeypatch.context() as patch:  # Torch's table keeps every kernel that it has seen.
            patch.setattr(table, "id_to_kernel", {})
            patch.setattr(table, "kernel_to_id", {})
            wrap_triton(kernels[at])[(10,)](torch.ones(40), torch.ones(40), 40, 3.0)
    remaining = []
    while kernels:
        del kernels[0]
        gc.collect()
        remaining.append(len(op._launches))
    assert remaining == [1, 0]


@pytest.mark.parametrize("is_read", [False, True])
def test_old_values_of_an_input_that_starts_inside_its_storage(is_read):
    def steps(table):
        before = table + 1
        wrapped[(2,)](2 * before[0] if is_read else table[0], table[1], 8, 2.0)
        return before * table

    expected, found = torch.arange(24.0).view(3, 8), torch.arange(24.0).view(3, 8)
    assert torch.equal(torch.compile(steps, fullgraph=True)(found[1:]), steps(expected[1:]))
    assert torch.equal(found, expected)


def test_a_launch_in_a_branch():
    def choose(x):
        scale = _scaling(wrapped)
        return torch.cond(x.sum() > 0, lambda x: scale(x, torch.zeros_like(x)), torch.neg, [x])

    compiled = torch.compile(choose, backend="aot_eager", fullgraph=True)
    assert [compiled(torch.full([8], it))[0] for it in (2.0, -2.0)] == [6, 2]


def test_a_launch_that_breaks_the_graph(gpu):
    config = triton.Config({"strategy": "static"}, pre_hook=lambda _: None)
    _check(torch.compile(_scaling(triton.autotune([config], [])(wrapped)), backend="aot_eager"))
    assert _forms(gpu) == [("static", 2)]


def test_a_bad_option_is_named():
    with pytest.raises(Exception, match="did you mean 'static'"):
        _check(torch.compile(_scaling(wrapped, strategy="statik"), fullgraph=True))


class Scale(torch.nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, x, out):
        return self.scale(x, out)


@pytest.mark.parametrize("launching", [_scaling, _as_op])
def test_export_keeps_the_loop_and_aotinductor_is_refused(gpu, launching):
    module = Scale(launching(persistent(add_scaled, strategy="static", max_workers=2)))
    program = torch.export.export(module, (torch.ones(40), torch.ones(40)), strict=True)
    _check(program.module())
    assert _forms(gpu) == [("static", 2)]
    with pytest.raises(Exception, match="AOTInductor cannot package kernel 'add_scaled'"):
        torch._inductor.aoti_compile_and_package(program)


def test_a_graph_from_another_process_is_refused():
    compiled = torch.compile(_scaling(wrapped), backend="aot_eager", fullgraph=True)
    _check(compiled)
    op._launches.clear()
    with pytest.raises(clc.LaunchError, match="kernel 'add_scaled' was traced by another process"):
        _check(compiled)


def test_a_torch_that_goes_round_the_hooks_is_refused(monkeypatch):
    theirs = triton_kernel_wrap.TritonKernelWrapperMutation
    monkeypatch.setattr(theirs, "__call__", theirs.__call__.__wrapped__)
    with pytest.raises(Exception, match="would rebuild kernel 'add_scaled' without its @persist"):
        _check(torch.compile(_scaling(wrapped), fullgraph=True))


def test_a_torch_whose_launches_differ_is_refused():
    index = triton_kernel_wrap.kernel_side_table.add_kernel(wrapped)
    with pytest.raises(clc.CompileError, match=r"'add_scaled': .* does not know this release"):
        triton_kernel_wrap.triton_kernel_wrapper_mutation(kernel_idx=index, a_new_argument=1)

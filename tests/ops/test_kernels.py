import copy
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from acshift_mm import ShiftResNet
from acshift_mm.errors import InputError
from acshift_mm.layers.shift import Shift
from acshift_mm.ops import support
from acshift_mm.ops.fused import conv_norm
from tests.helpers import needs_compile, needs_kernels, relative_error, run_python
from tests.layers.test_shift import OFFSETS, literal_shift

LAST = torch.channels_last
widths = st.integers(1, 20) | st.sampled_from([32, 64, 70, 130])
shapes = st.tuples(st.integers(0, 3), widths, st.integers(1, 5), st.integers(1, 5))


def batch_norm(channels, training=True, frozen=False):
    norm = nn.BatchNorm2d(channels).train(training)
    for tensor in (norm.weight, norm.bias, norm.running_mean):
        nn.init.normal_(tensor)
    nn.init.uniform_(norm.running_var, 0.5, 2)
    return norm.requires_grad_(not frozen)


NORMS = {
    "batch": batch_norm,
    "running": lambda channels: batch_norm(channels, training=False),
    "frozen": lambda channels: batch_norm(channels, training=False, frozen=True),
    "cumulative": lambda channels: nn.BatchNorm2d(channels, momentum=None),
    "folded": lambda channels: nn.Identity(),
}


def assert_close(actual, expected, tolerance=2e-4):
    torch.testing.assert_close(actual, expected, check_dtype=False, rtol=tolerance, atol=tolerance)


def leaf(shape, layout=LAST, dtype=torch.float32):
    return torch.randn(shape).to(dtype).contiguous(memory_format=layout).requires_grad_()


def trained_parts(norm):
    return [parameter for parameter in norm.parameters() if parameter.requires_grad]


def literal(x, conv, norm, shift, residual):
    """Before the ReLU, in float64."""
    x = literal_shift(x.double(), shift.neighborhood, shift.dilation)
    x = torch.einsum("nihw,oi->nohw", x, conv.weight.flatten(1))
    x = norm(x if conv.bias is None else x + conv.bias[:, None, None])
    return x if residual is None else x + residual


@settings(max_examples=120)
@given(
    shapes,
    widths,
    st.builds(Shift, st.sampled_from(list(OFFSETS)), st.integers(1, 2)),
    st.sampled_from(list(NORMS)),
    st.booleans(),
    st.sampled_from([LAST, LAST, LAST, torch.contiguous_format]),
    st.sampled_from([torch.float32, torch.float32, torch.float32, torch.float64]),
)
def test_the_fused_steps_equal_the_literal_ones(shape, outputs, shift, norm, adds, layout, dtype):
    torch.manual_seed(0)
    if norm in ("batch", "cumulative") and shape[0] * shape[2] * shape[3] < 4:
        norm = "running"
    conv = nn.Conv2d(shape[1], outputs, 1, bias=norm == "folded")
    layers = nn.ModuleList([conv, NORMS[norm](outputs)]).to(dtype)
    twins, size = copy.deepcopy(layers).double(), (shape[0], outputs, *shape[2:])
    x, residual = leaf(shape, layout, dtype), leaf(size, layout, dtype) if adds else None
    y, expected = conv_norm(x, *layers, shift, residual), literal(x, *twins, shift, residual).relu()
    assert_close((y, layers.state_dict()), (expected, twins.state_dict()))
    grad, maps = torch.randn(size), [x, residual][: 1 + adds]
    actual = torch.autograd.grad(y, maps + trained_parts(layers), grad)
    assert_close(actual, torch.autograd.grad(expected, maps + trained_parts(twins), grad), 1e-3)
    with torch.no_grad():
        assert_close(conv_norm(x, *layers, shift, residual), expected)


@needs_kernels
@given(shapes.filter(lambda s: s[0] * s[2] * s[3] > 3), st.sampled_from(["batch", "running"]))
def test_bfloat16_norms_round_only_their_results(shape, norm):
    torch.manual_seed(0)
    norm, (x, residual, grad) = (
        NORMS[norm](shape[1]),
        (leaf(shape, LAST, torch.bfloat16) for _ in "xrg"),
    )
    y = conv_norm(x, nn.Identity(), norm, None, residual)
    results = [y, *torch.autograd.grad(y, [x, residual, norm.weight], grad)]
    y = (norm(x.float()) + residual).relu()
    expected = [y.bfloat16(), *torch.autograd.grad(y, [x, residual, norm.weight], grad.float())]
    torch.testing.assert_close(results, expected, rtol=2**-7, atol=1e-3)


@needs_kernels
@pytest.mark.parametrize("threads", [1, 2, 3, 4])
@pytest.mark.parametrize("shape, outputs", [((3, 70, 41, 37), 90), ((2, 700, 9, 11), 40)])
def test_threads_share_a_large_map_with_a_large_mean(shape, outputs, threads, request):
    before = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(threads)
    layers = nn.ModuleList([nn.Conv2d(shape[1], outputs, 1, bias=False), batch_norm(outputs)])
    layers[0].weight.data[:, -1] = 1
    layers[1].bias.data += 30  # Rounding then moves no value across the ReLU's kink.
    x, grad, results = leaf(shape), torch.randn(shape[0], outputs, *shape[2:]), []
    x.data[:, -1] = 100
    for parts in (layers, copy.deepcopy(layers).double()):
        y = conv_norm(x.to(parts[0].weight.dtype), *parts, Shift("8c", 2))
        grads = torch.autograd.grad(y, [x, *parts.parameters()], grad)
        results.append([y, grads[0], grads[1][:, :-1], *grads[2:]])
    assert relative_error(*results) < 1e-4


@needs_kernels
@pytest.mark.parametrize("norm", ["batch", "running", "frozen"])
def test_gradients_have_gradients(norm):
    layers = nn.ModuleList([nn.Conv2d(11, 11, 1, bias=False), NORMS[norm](11)])
    x, residual, results = leaf((2, 11, 5, 4)), leaf((2, 11, 5, 4)), []
    for run, parts in ((conv_norm, layers), (literal, copy.deepcopy(layers).double())):
        y, inputs = run(x, *parts, Shift(), residual).relu(), [x, residual, *trained_parts(parts)]
        first = torch.autograd.grad((y**3).sum(), inputs, create_graph=True)
        results.append(torch.autograd.grad(sum(g.square().mean() for g in first), inputs))
    assert relative_error(*results) < 1e-4


@needs_kernels
@pytest.mark.parametrize("grad", [True, False])
def test_a_nan_reaches_its_own_pixel_alone(grad):
    x = leaf((1, 5, 3, 3))
    x.data[0, 0, 1, 1] = torch.nan
    with torch.set_grad_enabled(grad):
        y = conv_norm(x, nn.Conv2d(5, 1, 1, bias=False), batch_norm(1, training=False), Shift())
    assert y[0, 0].isnan().nonzero().tolist() == [[2, 1]]


@needs_kernels
@pytest.mark.parametrize("shape", [(2, 11, 3, 4), (3, 3, 1, 1), (0, 5, 2, 2)])
def test_opcheck(shape):
    ops, norm, x = torch.ops.acshift_mm, batch_norm(shape[1]), leaf(shape)
    weight, plan = leaf((shape[1], shape[1], 1, 1)), Shift().channel_moves(x)
    affine, running = (norm.weight, norm.bias), (norm.running_mean, norm.running_var)
    y, marks, statistics = (
        t.detach() for t in ops.norm_relu(x, None, *affine, *running, 1e-5, True)
    )
    checks = [
        (ops.shift_conv, (x, weight, *plan)),
        (ops.shift_conv_infer, (y, weight.detach(), *plan, *running, y.clone(), True)),
        (ops.shift_conv_grad_input, (y, weight.detach(), *plan)),
        (ops.shift_conv_grad_weight, (y, x.detach(), *plan)),
        (ops.norm_relu, (x, None, *affine, *running, 1e-5, True)),
        (ops.norm_relu_backward, (y, marks, x.detach(), running[1], statistics, True, 1e-5, True)),
    ]
    if x.numel():
        checks.append((ops.norm_relu, (x, leaf(shape), *affine, None, None, 1e-5, True)))
    for op, arguments in checks:
        assert set(torch.library.opcheck(op.default, arguments).values()) == {"SUCCESS"}


@needs_kernels
@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="tested above")
def test_the_avx2_build_passes_too():
    code = f"import pytest; exit(pytest.main([{__file__!r}, '-k', 'fused_steps or threads']))"
    assert "9 passed" in run_python(code, ATEN_CPU_CAPABILITY="avx2")


@needs_compile
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="needs g++")
def test_with_a_compiler_the_kernels_build():
    assert support.describe().startswith("fused C++")


def test_without_a_compiler_the_plain_path_runs_and_says_why(tmp_path):
    code = """
import torch
from acshift_mm.ops import fused, support
x = torch.ones(1, 3, 2, 2).contiguous(memory_format=torch.channels_last)
conv = torch.nn.Conv2d(3, 1, 1, bias=False)
conv.weight.data.fill_(1)
print(fused.conv_norm(x, conv, torch.nn.Identity()).sum().item(), support.describe())
"""
    said = run_python(code, CXX="no-such-compiler", TORCH_HOME=str(tmp_path))
    assert said.startswith("12.0 plain PyTorch, without ours: they need")


@needs_kernels
def test_a_truncated_library_is_built_again(tmp_path):
    cache = shutil.copytree(
        Path(torch.hub.get_dir()).with_name("acshift_mm"), tmp_path / "acshift_mm"
    )
    for library in cache.glob("*.so"):
        os.truncate(library, library.stat().st_size // 3)
    code = "from acshift_mm.ops import support; print(support.describe())"
    assert run_python(code, TORCH_HOME=str(tmp_path)) == "fused C++\n"


@needs_kernels
@given(shapes.filter(lambda s: s[0] * s[2] * s[3] > 3), st.sampled_from(list(NORMS)), st.booleans())
def test_a_norm_without_a_relu_equals_pytorchs(shape, norm, adds):
    torch.manual_seed(0)
    norm, x, residual = NORMS[norm](shape[1]), leaf(shape), leaf(shape)
    twin, grad = copy.deepcopy(norm).double(), torch.randn(shape)
    y = conv_norm(x.clone(), nn.Identity(), norm, None, residual if adds else None, relu=False)
    expected = twin(x.double()) + adds * residual
    assert_close((y, norm.state_dict()), (expected, twin.state_dict()))
    actual = torch.autograd.grad(y, [x, *trained_parts(norm)], grad)
    assert_close(actual, torch.autograd.grad(expected, [x, *trained_parts(twin)], grad), 1e-3)


def test_a_mistyped_choice_is_refused(monkeypatch):
    monkeypatch.setenv(support.VARIABLE, "fast")
    with pytest.raises(InputError, match="auto, plain, triton"):
        ShiftResNet(50, base_channels=2, num_stages=1)(torch.ones(2, 3, 8, 8))


def test_triton_equals_the_loop():
    pytest.importorskip("triton", minversion="3")
    code = """
import torch
from hypothesis import given, settings, strategies as st
from acshift_mm.ops.triton_shift import TritonShift
from acshift_mm.layers.shift import Shift
from tests.ops.test_kernels import LAST, OFFSETS, literal_shift, shapes

@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(shapes, st.sampled_from(list(OFFSETS)), st.integers(1, 3), st.booleans(), st.booleans())
def check(shape, kind, step, last, half):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, grad = torch.randn(2, *shape, device=device, dtype=torch.half if half else torch.float)
    x, layer = (x.contiguous(memory_format=LAST) if last else x).requires_grad_(), Shift(kind, step)
    ys = TritonShift.apply(x, *layer.channel_moves(x)), literal_shift(x, kind, step)
    assert torch.equal(*ys) and torch.equal(*(torch.autograd.grad(y, x, grad)[0] for y in ys))

check()
print("equal")
"""
    assert run_python(code, TRITON_INTERPRET=str(int(not torch.cuda.is_available()))) == "equal\n"

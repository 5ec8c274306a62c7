import os
import subprocess
import sys

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from acshift_mm.layers.strided import NarrowConv2d

GRADIENTS = """
import copy, torch
from acshift_mm import ACNetResNet
from tests.helpers import awake, relative_error

torch.manual_seed(0)
for channels in (7, 4, 2):
    model = awake(ACNetResNet(32, branches=("self", "global"), base_channels=channels))
    for layer in (model.layer2[0].downsample[0], model.layer2[0].conv1):
        x = torch.randn(12, channels, 32, 32).to(memory_format=torch.channels_last)
        exact = copy.deepcopy(layer).double()
        layer.to(memory_format=torch.channels_last)(x).square().sum().backward()
        exact(x.double()).square().sum().backward()
        ours, theirs = ([p.grad.double() for p in m.parameters()] for m in (layer, exact))
        print(relative_error(ours, theirs))
"""


@given(st.integers(1, 15), st.integers(2, 3), st.integers(1, 9), st.integers(1, 9))
def test_a_narrow_convolution_equals_pytorchs(channels, stride, height, width):
    ours, theirs = NarrowConv2d(channels, 3, 1, stride), nn.Conv2d(channels, 3, 1, stride)
    theirs.load_state_dict(ours.state_dict())
    x = torch.randn(2, channels, height, width)
    torch.testing.assert_close(ours(x), theirs(x))


def test_narrow_strided_layers_get_true_gradients_on_avx2(pytestconfig):
    """In a process of its own: oneDNN reads the variable once, and its fault can hang."""
    printed = subprocess.check_output(
        [sys.executable, "-c", GRADIENTS],
        env=dict(os.environ, ONEDNN_MAX_CPU_ISA="AVX2", OMP_NUM_THREADS="2"),
        cwd=pytestconfig.rootpath,
        timeout=120,
    )
    assert [float(error) < 1e-3 for error in printed.split()] == [True] * 6

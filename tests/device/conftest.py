"""`make test-gpu` runs these on CUDA. `make test` runs them on the CPU, so that they cannot rot."""

from functools import partial

import pytest
import torch
from mmengine.device import get_device

from acshift_mm.compat import device_choice
from acshift_mm.engine.device import choose_device
from acshift_mm.errors import InputError


@pytest.fixture(autouse=True)
def device(request, monkeypatch):
    asked, before = request.config.getoption("device"), get_device()
    try:
        choose_device(asked or "cpu")
    except InputError as error:
        pytest.exit(str(error), returncode=1)
    if not asked:  # Tracing finds what is wrong with our code, in a fraction of Inductor's time.
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    yield asked or "cpu"
    device_choice.set_device(before)

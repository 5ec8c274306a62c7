"""ONNX Runtime in the place of a PyTorch network."""

from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ..errors import InputError

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

INPUT = "images"


def open_session(model: Path | bytes, device: str = "cpu") -> "InferenceSession":
    """Open a session with PyTorch's thread count, so that ``OMP_NUM_THREADS`` holds for both."""
    import onnxruntime

    kind, _, number = device.partition(":")
    provider = f"{kind.upper()}ExecutionProvider"
    refusal = InputError(
        f"This ONNX Runtime cannot run on {device}. Use the CPU, or for CUDA install an "
        "onnxruntime-gpu that fits your driver."
    )
    if provider not in onnxruntime.get_available_providers():
        raise refusal
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Idle threads would spin on the cores that PyTorch needs between two runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    settings = dict(device_id=number) if number else {}
    session = onnxruntime.InferenceSession(model, options, [(provider, settings)])
    if provider not in session.get_providers():  # It falls back to the CPU.
        raise refusal
    return session


class OnnxNetwork(nn.Module):
    """An ONNX file as a module: from normalised images to one CPU tensor, or a tuple of them."""

    def __init__(self, model: Path | bytes, device: str = "cpu") -> None:
        super().__init__()
        self.session = open_session(model, device)
        self.notes = self.session.get_modelmeta().custom_metadata_map
        self.outputs = [output.name for output in self.session.get_outputs()]

    def run(self, images: Tensor) -> tuple[Tensor, ...]:
        arrays = self.session.run(None, {INPUT: images.contiguous().cpu().numpy()})
        return tuple(map(torch.from_numpy, arrays))

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, ...]:
        outputs = self.run(images)
        return outputs if len(outputs) > 1 else outputs[0]

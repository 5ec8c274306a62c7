import torch
from torch import Tensor


def wide(tensor: Tensor) -> Tensor:
    """At least float32: torchvision's kernels lack bfloat16, and coordinates need the digits."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))

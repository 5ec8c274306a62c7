import torch
from torch import Tensor


def wide(tensor: Tensor) -> Tensor:
    """Cast to float32 or wider: torchvision's kernels lack bfloat16, and coordinates need it."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))

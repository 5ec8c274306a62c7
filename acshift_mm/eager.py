"""Whether PyTorch is running operators one by one, with nothing that watches or rewrites them."""

import torch
from torch import Tensor

_is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling


def is_eager(x: Tensor) -> bool:
    """False where a compiler, tracer, FLOP counter or forward-mode AD needs standard operators."""
    return (
        not _is_compiling()
        and type(x) is Tensor
        and not torch.jit.is_tracing()
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._len_torch_dispatch_stack()
        and torch.autograd.forward_ad._current_level < 0
    )

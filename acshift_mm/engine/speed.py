"""Settings that make a whole run faster, and change none of its results."""

import torch
from torch import nn

from ..backbones.family import family_of_module
from ..compat.compiled_hooks import compile_unless
from ..eager import is_hooked
from ..errors import InputError


def runs_channels_last(backbone: nn.Module) -> bool:
    """Return True for ours, and for ResNets without DCN or plugins that may assume NCHW."""
    if type(backbone).__name__ == "ResNet":
        plugins = {plugin["cfg"]["type"] for plugin in getattr(backbone, "plugins", None) or ()}
        return not getattr(backbone, "dcn", None) and plugins <= {"ContextBlock"}
    return family_of_module(backbone) is not None


def compile_backbone(backbone: nn.Module, **options: object) -> None:
    """Compile in place, so that its parameters keep their names in checkpoints."""
    if torch.__version__ < "2.4":
        raise InputError(f"--compile needs PyTorch 2.4 or later, and this is {torch.__version__}.")

    def is_watched() -> bool:
        return any(is_hooked(part) for part in backbone.modules() if part is not backbone)

    compile_unless(backbone, is_watched, **options)

"""Fused kernels. A backbone asks ``supports_input``, and then enters through ``run_fused``."""

from .deferred import fusable, run_fused
from .support import supports_input

__all__ = ["fusable", "run_fused", "supports_input"]

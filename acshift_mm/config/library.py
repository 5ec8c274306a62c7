"""Which library builds a config's backbone, and so whose defaults it gets."""

from mmengine.config import Config

from ..backbones.family import LIBRARY_DEFAULTS, is_wrapper, qualified_type
from ..tree import Settings


def library_of(cfg: Config, backbone: Settings) -> str | None:
    """Return the library that builds the backbone, or None if a task or a full name bypasses it."""
    name = backbone["base"] if is_wrapper(backbone) else qualified_type(backbone)
    package, *modules = name.removeprefix("acshift_mm.integrations.").split(".")
    if modules:
        return package if package.startswith("mm") else None
    scope = backbone.get("_scope_") or cfg.get("default_scope")
    return scope or (None if cfg.get("task") else "mmdet")


def library_defaults(cfg: Config, backbone: Settings) -> Settings:
    return LIBRARY_DEFAULTS.get(library_of(cfg, backbone) or "", {})

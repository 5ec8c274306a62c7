"""Change a config without overriding what the user typed, and list each change."""

import copy

from mmengine.config import Config

from ..checkpoint.read import Checkpoint, Settings, read_checkpoint
from .loading import apply_options, backbone_owner, path_of


class ConfigEditor:
    """Applies ``--cfg-options`` first, so that later steps see them, and then protects them."""

    def __init__(self, cfg: Config, options: Settings | None = None) -> None:
        self.cfg, self.options = cfg, options or {}
        self.changes: list[str] = []
        self.backbone_in_file = copy.deepcopy(self.backbone)
        self._files: dict[str, Checkpoint] = {}
        apply_options(cfg, self.options)

    @property
    def backbone(self) -> Settings:
        return backbone_owner(self.cfg).backbone

    def read(self, source: str) -> Checkpoint:
        """Each file is read once, however many steps ask for it."""
        if source not in self._files:
            self._files[source] = read_checkpoint(source)
        return self._files[source]

    def is_typed(self, holder: Settings, key: str) -> bool:
        return path_of(self.cfg, holder) + key in self.options

    def replace(self, holder: Settings, key: str, value: object) -> bool:
        """Set ``holder[key]``, except for its typed parts. Returns whether it changed."""
        path, before = path_of(self.cfg, holder) + key, holder.get(key)
        if path in self.options:
            return False
        if isinstance(value, dict):
            typed = {k.removeprefix(path): v for k, v in self.options.items()}
            merged = Config(dict(value=copy.deepcopy(value)))
            apply_options(merged, {f"value{k}": v for k, v in typed.items() if k.startswith(".")})
            value = merged.value
        holder[key] = value
        return value != before

    def set(self, holder: Settings, key: str, value: object, why: str = "") -> None:
        """``replace``, with the change listed under the name that ``--cfg-options`` takes."""
        if self.replace(holder, key, value):
            reason = f" ({why})" if why else ""
            self.note(f"{path_of(self.cfg, holder)}{key} = {holder[key]!r}{reason}")

    def note(self, text: str) -> None:
        self.changes.append(text)

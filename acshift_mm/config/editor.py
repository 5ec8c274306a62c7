"""Change a config without overriding what the user typed, and list each change."""

import copy

from mmengine.config import Config

from ..saved.model import SavedModel
from ..tree import Settings
from .loading import apply_options, backbone_owner, path_of
from .values import check_values


class ConfigEditor:
    """An editor that applies ``--cfg-options`` first, for later steps to see, and protects them."""

    def __init__(self, cfg: Config, options: Settings | None = None) -> None:
        self.cfg, self.options = cfg, options or {}
        self.changes: list[str] = []
        self.backbone_in_file = copy.deepcopy(self.backbone)
        self._files: dict[str, SavedModel] = {}
        apply_options(cfg, self.options)
        check_values(cfg)

    @property
    def backbone(self) -> Settings:
        return backbone_owner(self.cfg).backbone

    def read(self, source: str) -> SavedModel:
        """Return the saved model at ``source``, reading each file only once."""
        if source not in self._files:
            self._files[source] = SavedModel.read(source)
        return self._files[source]

    def is_typed(self, holder: Settings | Config, key: str) -> bool:
        return path_of(self.cfg, holder) + key in self.options

    def is_typed_under(self, key: str) -> bool:
        return any(f"{option}.".startswith(f"{key}.") for option in self.options)

    def replace(self, holder: Settings | Config, key: str, value: object) -> bool:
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

    def set(self, holder: Settings | Config, key: str, value: object, why: str = "") -> None:
        """Call ``replace``, and list the change under the name that ``--cfg-options`` takes."""
        if self.replace(holder, key, value):
            reason = f" ({why})" if why else ""
            self.note(f"{path_of(self.cfg, holder)}{key} = {holder[key]!r}{reason}")

    def note(self, text: str) -> None:
        self.changes.append(text)

"""What other people may see of a record: no credentials, and no folders of this machine."""

from pathlib import PureWindowsPath

from ..checkpoint.write import to_builtin_types
from ..tree import Settings, dicts_in, map_texts
from ..urls import without_secrets
from .model import SavedModel
from .record import Record

# These say where and from what a run started, which a published config must not repeat.
_OF_ONE_RUN = ("work_dir", "load_from", "resume", "launcher", "starting_weights")
_OF_THE_DATA = ("trained_on", "split", "unsplit", "max_distances")
_KEPT_META = ("dataset_meta", "epoch", "iter", "seed")


def public_text(text: str) -> str:
    """Return a URL without its credentials, and a local file's name without its folder."""
    path = PureWindowsPath(text := without_secrets(text))  # It knows both systems' paths.
    is_private = bool(path.anchor) or text.startswith(("~", ".."))
    return path.name if is_private and path.name and "://" not in text else text


def public_meta(saved: SavedModel) -> Settings:
    """Return the classes' colours and the run's length. Other entries serve only resuming."""
    meta = {key: value for key, value in saved.checkpoint.meta.items() if key in _KEPT_META}
    return map_texts(to_builtin_types(meta), public_text)


def public_record(saved: SavedModel, record: Record) -> Record:
    """Return ``record`` with the history of ``saved``, without credentials or local folders."""
    start, config = saved.record.starting_weights, to_builtin_types(record.config)
    config = {key: value for key, value in config.items() if key not in _OF_ONE_RUN}
    for node in dicts_in(config):
        if isinstance(node.get("classes"), str):
            node["classes"] = record.classes
    own = dict(config=config, starting_weights=start)
    own |= {name: getattr(saved.record, name) for name in _OF_THE_DATA}
    return Record(**map_texts(to_builtin_types(vars(record) | own), public_text))

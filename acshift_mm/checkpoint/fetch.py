"""From the name of a checkpoint to a file on this machine."""

import hashlib
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlparse

import torch

from ..errors import InputError, first_line
from .tensorflow_files import refuse_tensorflow

# What a folder or a repository stands for.
WEIGHTS_FILE = "model.safetensors"
# A revision has no slash, or one written %2F, except for the hub's own refs.
_HUB_NAME = re.compile(
    r"(?P<repository>[^/@]+/[^/@]+)(@(?P<revision>refs/(pr|convert)/[^/]+|[^/]+))?(/(?P<file>.*))?"
)


class DownloadError(InputError):
    """A download that failed. A caller that knows what the file is for can give better advice."""

    def __init__(self, failure: str, advice: str = "give its path in place of this name") -> None:
        super().__init__(f"{failure}. Download the file elsewhere, and {advice}.")
        self.failure = failure


def zoo(scheme: str) -> dict[str, str] | None:
    """Return mmengine's table of names and URLs for ``scheme://``, or None."""
    from mmengine.runner import checkpoint

    tables = {
        "torchvision": checkpoint.get_torchvision_models,
        "open-mmlab": checkpoint.get_external_models,
        "openmmlab": checkpoint.get_external_models,
        "mmcls": checkpoint.get_mmcls_models,
    }
    return tables[scheme]() if scheme in tables else None


def _from_hub(name: re.Match[str]) -> Path:
    from huggingface_hub import hf_hub_download

    download: Callable[..., str] = hf_hub_download
    if name["revision"]:
        download = partial(download, revision=unquote(name["revision"]))
    return Path(download(name["repository"], name["file"] or WEIGHTS_FILE))


def _from_url(url: str, unique_name: bool) -> Path:
    """Download into torch's cache, in a folder per URL unless the name is unique, as in a zoo."""
    folder = Path(torch.hub.get_dir(), "checkpoints")
    if not unique_name:
        folder /= hashlib.sha256(url.encode()).hexdigest()[:16]
    path = folder / PurePosixPath(urlparse(url).path).name
    if not path.is_file():
        folder.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(url, str(path))
    return path


def fetch(source: str | Path) -> Path:
    """Return the local file for a path, folder, URL, zoo name or ``hf://`` name, downloading it."""
    scheme, separator, name = str(source).partition("://")
    if not separator:
        path = Path(source).expanduser()
        if not (path / WEIGHTS_FILE).is_file():
            refuse_tensorflow(path)
        if not (path := path / WEIGHTS_FILE if path.is_dir() else path).is_file():
            raise InputError(f"There is no checkpoint file at {path}.")
        return path
    on_hub = _HUB_NAME.fullmatch(name) if scheme == "hf" else None
    if scheme == "hf" and not on_hub:
        raise InputError(f"{source} names no repository. Write hf://OWNER/REPO[@REVISION][/FILE].")
    urls = {name: str(source)} if scheme in ("hf", "http", "https") else zoo(scheme) or {}
    if name not in urls:
        raise InputError(
            f"{source} is not a known checkpoint. Give a path, a URL, hf://OWNER/REPO, or a "
            "torchvision:// or open-mmlab:// name."
        )
    try:
        if on_hub:
            return _from_hub(on_hub)
        return _from_url(urls[name], unique_name=not scheme.startswith("http"))
    except Exception as error:  # Each HTTP client has errors of its own.
        reason, parts = str(error), urlparse(str(source))
        for secret in filter(None, (parts.query, parts.password)):  # It may quote them alone.
            reason = reason.replace(secret, "…").replace(unquote(secret), "…")
        reason = first_line(ValueError(reason))
        raise DownloadError(f"Could not download {source}: {reason}") from None

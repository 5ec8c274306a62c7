"""Our reader as the ``LoadImageFromFile`` step of OpenMMLab's pipelines."""

import io

import cv2
import mmcv.transforms
import numpy as np
from mmengine import fileio

from ..compat.image_loading import replace_loader
from ..errors import ImageError
from ..tree import Settings
from .given_images import Reading
from .images import read_image, to_bgr


class LoadImageFromFile(mmcv.transforms.LoadImageFromFile):
    """mmcv's step, with all its options. A config that asks for raw values gets mmcv's."""

    @property
    def raw(self) -> bool:
        return self.color_type == "unchanged" or self.imdecode_backend == "tifffile"

    @property
    def ignores_exif(self) -> bool:
        return self.raw or "ignore_orientation" in self.color_type

    @property
    def reading(self) -> Reading:
        return Reading(self.raw, self.ignores_exif)

    @property
    def remote(self) -> bool:
        settings = self.backend_args or self.file_client_args or {}
        return settings.get("backend", "local") not in ("local", "disk")

    def _fetch(self, name: str) -> bytes:
        if self.file_client_args is not None:
            return fileio.FileClient.infer_client(self.file_client_args, name).get(name)
        return fileio.get(name, backend_args=self.backend_args)

    def _read(self, name: str) -> np.ndarray:
        try:
            content = self._fetch(name)
            if not self.raw:
                return to_bgr(read_image(name, self.ignores_exif, io.BytesIO(content)))
            pixels = mmcv.imfrombytes(content, self.color_type, backend=self.imdecode_backend)
        except (OSError, cv2.error) as error:
            raise ImageError(f"{name} cannot be read as an image: {str(error).strip()}") from error
        if pixels is None:
            raise ImageError(f"{name} cannot be read as an image: it is damaged.")
        return pixels

    def from_array(self, results: Settings) -> Settings:
        """Treat ``img``, which is in BGR, as if it had been read from a file."""
        pixels = results["img"]
        keeps_rgb = self.imdecode_backend == "tifffile"
        if keeps_rgb and pixels.shape[2:] in ((3,), (4,)):
            results["img"] = np.dstack([pixels[..., 2::-1], pixels[..., 3:]])
        return self._apply_options(results)

    def _apply_options(self, results: Settings) -> Settings:
        pixels = results["img"]
        if self.color_type.startswith("grayscale") and not self.raw:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
        pixels = pixels.astype(np.float32) if self.to_float32 else pixels
        results.update(img=pixels, img_shape=pixels.shape[:2], ori_shape=pixels.shape[:2])
        return results

    def transform(self, results: Settings) -> Settings | None:
        try:
            results["img"] = self._read(results["img_path"])
        except ImageError:
            if self.ignore_empty:
                return None
            raise
        return self._apply_options(results)


def is_loading_step(step: Settings) -> bool:
    """Tell whether ``step`` is OpenMMLab's own ``LoadImageFromFile``, in either config style."""
    home, _, name = str(step.get("type")).rpartition(".")
    libraries = ("", "mmcv", "mmengine", "mmdet", "mmpretrain")
    return name == LoadImageFromFile.__name__ and home.partition(".")[0] in libraries


def loader_for(step: Settings) -> LoadImageFromFile:
    return LoadImageFromFile(**{k: v for k, v in step.items() if k not in ("type", "_scope_")})


def install() -> None:
    replace_loader(LoadImageFromFile)

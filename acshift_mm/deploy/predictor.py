"""What ``acshift_mm.load`` returns: a trained model with its preprocessing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

import cv2
from torch import Tensor, nn

from ..data.given_images import Given, Picture, Reading, given_images
from ..errors import ImageError
from ..tree import Settings

Result = TypeVar("Result")
Pipeline = Callable[[Settings], Settings]


class Predictor(ABC, Generic[Result]):
    """A trained model to call on images. ``classes`` names the labels, and is empty for re-ID."""

    classes: list[str]
    model: nn.Module
    _reading = Reading()

    def __call__(
        self, images: Given | Sequence[Given], channel_order: str = "BGR"
    ) -> Result | list[Result]:
        """Return one image's result, or a list of them for a list, folder or N×H×W×3 array."""
        pictures, several = given_images(images, channel_order, self._reading)
        results = self.predict(pictures) if pictures else []
        return results if several else results[0]

    @abstractmethod
    def predict(self, pictures: Sequence[Picture]) -> list[Result]: ...

    @abstractmethod
    def network_input(self, picture: Picture) -> Tensor:
        """Return the image resized and normalised, as a batch of one."""

    def backbone_input(self, picture: Picture) -> Tensor:
        return self.network_input(picture)


def prepared(picture: Picture, for_files: Pipeline, for_arrays: Pipeline) -> Settings:
    """Return the item that one of a config's two test pipelines makes of an image."""
    is_file = isinstance(picture, Path)
    try:
        if is_file:
            return for_files(dict(img_path=str(picture), img_id=0))
        return for_arrays(dict(img=picture, img_id=0))
    except cv2.error as error:
        raise ImageError(
            f"{picture if is_file else 'An image'} cannot be resized for this model: it is too "
            "narrow. Crop it, or leave it out."
        ) from error

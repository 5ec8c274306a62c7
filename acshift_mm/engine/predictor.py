"""What ``acshift_mm.load`` returns: a trained model with its preprocessing."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

from mmengine.model import BaseModel, revert_sync_batchnorm
from torch import Tensor

from ..backbones.weights import load_model
from ..checkpoint.read import Checkpoint
from ..data.given_images import Given, Picture, given_images

Result = TypeVar("Result")


class Predictor(ABC, Generic[Result]):
    """``classes`` names the labels. It is empty for re-ID."""

    classes: list[str]

    def __call__(
        self, images: Given | Sequence[Given], channel_order: str = "BGR"
    ) -> Result | list[Result]:
        """One image gives one result. A list, a folder or an N×H×W×3 array gives a list."""
        pictures, several = given_images(images, channel_order)
        results = self.predict(pictures) if pictures else []
        return results if several else results[0]

    @abstractmethod
    def predict(self, pictures: Sequence[Picture]) -> list[Result]: ...

    @abstractmethod
    def network_input(self, picture: Picture) -> Tensor:
        """Resized and normalised, as a batch of one."""

    def backbone_input(self, picture: Picture) -> Tensor:
        return self.network_input(picture)


def load_for_inference(model: BaseModel, checkpoint: Checkpoint, device: str) -> BaseModel:
    model = revert_sync_batchnorm(model)
    load_model(model, checkpoint, whole=True)
    return model.to(device).eval()

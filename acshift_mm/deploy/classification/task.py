"""What ``load``, ``infer`` and ``export`` do with a classifier."""

from functools import partial
from pathlib import Path

from matplotlib.font_manager import findfont
from mmengine.config import Config
from PIL import ImageDraw, ImageFont, ImageOps
from PIL.Image import Image

from ...config.job import Job
from ...config.pipelines import loader_in
from ...data.given_images import Picture, to_rgb_image
from ...data.image_check import spread
from ...saved.model import SavedModel
from ...saved.pipeline import pipeline_of
from ...tasks.classification.dataset import CIFAR_SIZE, has_loading
from ...tasks.classification.sources import find_source, read_source
from ...tree import Settings
from ..exportable import Exportable
from ..inference import Inference, Report, write_reports
from ..metadata import config_to_run, input_notes
from .predictor import Classifier, is_multi_label
from .predictor import from_onnx as from_onnx

FLAGS = ("top_k",)
predictor = Classifier
_PICTURE_SIZE = (500, 500)


def _draw(image: Image, best: list[Settings]) -> Image:
    text = "\n".join(f"{found['score']:.2f}  {found['class'][:50]}" for found in best[:3])
    font = ImageFont.truetype(findfont("DejaVu Sans"), max(image.width // 32, 10))
    canvas = ImageDraw.Draw(image, "RGBA")
    _, _, right, bottom = canvas.multiline_textbbox((4, 4), text, font)
    canvas.rectangle((0, 0, right + 4, bottom + 4), (0, 0, 0, 160))
    canvas.multiline_text((4, 4), text, "white", font)
    return image


def infer(cfg: Config, saved: SavedModel, request: Inference, device: str) -> None:
    loader = loader_in(pipeline_of(cfg))

    def report(classifier: Classifier, picture: Picture) -> Report:
        scores = classifier.predict([picture])[0].scores
        best: list[Settings] = [
            {"class": classifier.classes[label], "label": label, "score": float(scores[label])}
            for label in (-scores).argsort(kind="stable")[: request.top_k].tolist()
        ]
        image = to_rgb_image(picture, loader.ignores_exif)
        image = ImageOps.pad(image, _PICTURE_SIZE) if isinstance(picture, Path) else image
        summary = f"{best[0]['class']} ({best[0]['score']:.2f})"
        return Report(dict(classes=best), _draw(image, best), summary)

    write_reports(request, loader.raw, lambda: partial(report, Classifier(cfg, saved, device)))


def exportable(cfg: Config, saved: SavedModel) -> Exportable:
    classifier = Classifier(cfg, saved, "cpu")
    notes = input_notes(cfg) | dict(classes=classifier.classes)
    notes["activation"] = "sigmoid" if is_multi_label(cfg) else "softmax"
    if not has_loading(pipeline_of(cfg)) and not notes["resize"]:
        notes["resize"] = dict(size=CIFAR_SIZE, interpolation="area", antialias=True)
    return Exportable(classifier.model, ["logits"], notes, config_to_run(cfg))


def training_images(cfg: Config, job: Job, count: int) -> list[Picture]:
    images = read_source(
        str(find_source(job.data_root or Path(), "train", training=True)), "train"
    ).images
    chosen = (images[index] for index in spread(range(len(images)), count))
    return [Path(each) if isinstance(each, str) else each[..., ::-1].copy() for each in chosen]

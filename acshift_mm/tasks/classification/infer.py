"""Each image's best classes, as JSON and as a caption."""

from pathlib import Path

from matplotlib.font_manager import findfont
from mmengine.config import Config
from PIL import ImageDraw, ImageFont, ImageOps
from PIL.Image import Image

from ...checkpoint.read import Checkpoint, Settings
from ...config.pipelines import loader_in
from ...config.stored import pipeline_of
from ...data.given_images import Picture, to_rgb_image
from ...engine.inference import Inference, Report, check_inputs, write_reports
from .predictor import Classifier

_PICTURE_SIZE = (500, 500)


def _draw(image: Image, best: list[Settings]) -> Image:
    text = "\n".join(f"{found['score']:.2f}  {found['class'][:50]}" for found in best[:3])
    font = ImageFont.truetype(findfont("DejaVu Sans"), max(image.width // 32, 10))
    canvas = ImageDraw.Draw(image, "RGBA")
    _, _, right, bottom = canvas.multiline_textbbox((4, 4), text, font)
    canvas.rectangle((0, 0, right + 4, bottom + 4), (0, 0, 0, 160))
    canvas.multiline_text((4, 4), text, "white", font)
    return image


def infer(cfg: Config, checkpoint: Checkpoint, request: Inference, device: str) -> None:
    loader = loader_in(pipeline_of(cfg))
    check_inputs(request, loader.raw)
    classifier = Classifier(cfg, checkpoint, device)

    def report(picture: Picture) -> Report:
        scores = classifier.predict([picture])[0].scores
        best: list[Settings] = [
            {"class": classifier.classes[label], "label": label, "score": float(scores[label])}
            for label in (-scores).argsort(kind="stable")[: request.top_k].tolist()
        ]
        image = to_rgb_image(picture, loader.ignores_exif)
        image = ImageOps.pad(image, _PICTURE_SIZE) if isinstance(picture, Path) else image
        summary = f"{best[0]['class']} ({best[0]['score']:.2f})"
        return Report(dict(classes=best), _draw(image, best), summary)

    write_reports(request, report)

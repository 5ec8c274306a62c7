"""Our backbones in torchreid's ``build_model``, and our checkpoints in its ``FeatureExtractor``."""

from typing import Any

from torch import Tensor, nn

from ...backbones.presets import PRESETS, hub_weights, preset, random_start_note, type_name
from ...errors import InputError
from ...runs.checkpoints import load_model, refuse_starting_weights
from ...runs.messages import say
from ...runs.swap import OURS, describe, weights_fit
from ...weights.read import read_checkpoint, record_of
from .model import ReidModel


def build(
    name: str, num_classes: int, loss: str = "softmax", pretrained: bool | str = True, **_: Any
) -> ReidModel:
    """As torchreid's ResNets: pooled features and a classifier. ``pretrained`` may be a file."""
    backbone = preset(name)
    source = hub_weights(backbone) if pretrained is True else pretrained
    if source:
        backbone["init_cfg"] = dict(type="Pretrained", checkpoint=str(source))
    elif pretrained:
        say(f"{name} has no published weights. {random_start_note(backbone)}")
    model = ReidModel(backbone, "none", num_classes, loss)
    model.init_weights()
    return model


def load(settings: dict[str, Any], checkpoint: dict[str, Any], source: str) -> ReidModel:
    """The model of ``settings``, with the checkpoint's classifier, and every weight loaded."""
    classes = len(checkpoint["state_dict"].get("classifier.weight", ()))
    model = ReidModel(**settings, num_classes=classes)
    say(load_model(model, model.backbone, checkpoint, source, whole=True))
    return model.eval()


def _hold_to_size(model: nn.Module, size: tuple[int, ...], source: str) -> None:
    def check(module: nn.Module, inputs: tuple[Tensor]) -> None:
        if (given := tuple(inputs[0].shape[2:])) != size:
            raise InputError(
                f"{source} was trained on images of {size}, not {given}. Pass image_size={size}."
            )

    model.register_forward_pre_hook(check)


def restore(name: str, path: str) -> ReidModel | None:
    """For ``FeatureExtractor``. None where neither the name nor the checkpoint is ours."""
    ours = name in PRESETS and type_name(PRESETS[name]) in OURS
    try:
        checkpoint = read_checkpoint(path)
    except InputError:
        if name in PRESETS:
            raise
        return None
    if not (record := record_of(checkpoint)):
        return load(dict(backbone=preset(name), head="none"), checkpoint, path) if ours else None
    refuse_starting_weights(record, path)
    if record["task"] != "reid":
        raise InputError(f"{path} was trained for {record['task']}, not for re-ID.")
    needed, asked = record["backbone"], PRESETS.get(name, {})
    if name and not (type_name(asked) == type_name(needed) and weights_fit(asked, needed)):
        raise InputError(f"{path} needs {describe(needed)}, not {name}. Leave out model_name.")
    model = load(record["config"]["model"], checkpoint, path)
    _hold_to_size(model, tuple(record["config"]["data"]["size"]), path)
    return model

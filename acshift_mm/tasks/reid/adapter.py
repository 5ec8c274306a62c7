"""Our backbones in torchreid's ``build_model``, and our checkpoints in its ``FeatureExtractor``."""

from pathlib import Path

from torch import Tensor, nn

from ...backbones.family import PRESETS, architecture, describe, is_ours, type_name, weights_fit
from ...backbones.presets import default_weights, preset, random_start_note
from ...backbones.weights import load_model
from ...checkpoint.read import Checkpoint, Settings, read_checkpoint
from ...config.stored import check_types
from ...errors import InputError
from ...messages import say
from .model import ReidModel


def _holds_model(checkpoint: Checkpoint, backbone: Settings) -> bool:
    is_reid = checkpoint.record.get("task") == "reid"
    return is_reid and architecture(checkpoint.backbone) == architecture(backbone)


def _stored_model(checkpoint: Checkpoint) -> Settings:
    check_types(settings := checkpoint.record["config"]["model"], checkpoint.source)
    return settings


def _trained(checkpoint: Checkpoint, num_classes: int, loss: str) -> ReidModel:
    """A classifier for another number of identities starts fresh."""
    config, state = checkpoint.record["config"], checkpoint.state_dict
    settings: Settings = dict(_stored_model(checkpoint), loss=loss, num_classes=num_classes)
    model = ReidModel(**settings)
    if is_new := len(state.get("classifier.weight", ())) != num_classes:
        fresh = {k: v for k, v in model.state_dict().items() if k.startswith("classifier.")}
        kept = {k: v for k, v in state.items() if not k.startswith("classifier.")}
        checkpoint.state_dict = kept | fresh
    load_model(model, checkpoint, whole=True)
    say(
        f"Loaded {checkpoint.source}, trained on images of {tuple(config['data']['size'])}."
        + (" The classifier is new." if is_new else "")
    )
    return model


def build(
    name: str, num_classes: int, loss: str = "softmax", pretrained: bool | str = True, **_: object
) -> ReidModel:
    """As torchreid's ResNets: pooled features and a classifier.

    ``pretrained`` may be a file. A re-ID checkpoint of ours with this backbone gives its model.
    """
    backbone = preset(name)
    source = default_weights(backbone) if pretrained is True else pretrained
    checkpoint = read_checkpoint(str(source)) if source else None
    if checkpoint and _holds_model(checkpoint, backbone):
        return _trained(checkpoint, num_classes, loss)
    model = ReidModel(backbone, "none", num_classes, loss)
    if checkpoint:
        model.start_from(checkpoint, None)
        return model
    if pretrained:
        say(f"{name} has no published weights. {random_start_note(backbone)}")
    model.init_weights()
    return model


def load(settings: Settings, checkpoint: Checkpoint) -> ReidModel:
    """The model of ``settings``, with the checkpoint's classifier, and every weight loaded."""
    classes = len(checkpoint.state_dict.get("classifier.weight", ()))
    model = ReidModel(**settings, num_classes=classes)
    say(load_model(model, checkpoint, whole=True))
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
    ours = name in PRESETS and is_ours(PRESETS[name])
    try:
        checkpoint = read_checkpoint(path)
    except InputError:
        if ours or (name in PRESETS and not Path(path).is_file()):
            raise
        return None
    if not (record := checkpoint.record):
        return load(dict(backbone=preset(name), head="none"), checkpoint) if ours else None
    checkpoint.refuse_starting_weights()
    if record["task"] != "reid":
        raise InputError(f"{path} was trained for {record['task']}, not for re-ID.")
    needed, asked = record["backbone"], PRESETS.get(name, {})
    if name and not (type_name(asked) == type_name(needed) and weights_fit(asked, needed)):
        raise InputError(f"{path} needs {describe(needed)}, not {name}. Leave out model_name.")
    model = load(_stored_model(checkpoint), checkpoint)
    _hold_to_size(model, tuple(record["config"]["data"]["size"]), path)
    return model

"""Our backbones in torchreid's ``build_model``, and our models in its extractor and its tools."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from mmengine.config import Config
from torch import Tensor, nn

from ...backbones.family import PRESETS, architecture, describe, is_ours, type_name, weights_fit
from ...backbones.presets import default_weights, preset, random_start_note
from ...backbones.weights import load_model
from ...engine.costs import multiply_adds
from ...errors import InputError
from ...messages import say
from ...saved.model import SavedModel
from .model import ReidModel, trained_model


def _trained(saved: SavedModel, num_classes: int, loss: str) -> ReidModel:
    """Return the saved model. A classifier for another number of identities starts fresh."""
    cfg, checkpoint, state = saved.config(), saved.checkpoint, saved.checkpoint.state_dict
    with saved.building():
        model = ReidModel(**{**cfg.model, "loss": loss, "num_classes": num_classes})
    if is_new := len(state.get("classifier.weight", ())) != num_classes:
        fresh = {k: v for k, v in model.state_dict().items() if k.startswith("classifier.")}
        kept = {k: v for k, v in state.items() if not k.startswith("classifier.")}
        checkpoint.state_dict = kept | fresh
    load_model(model, checkpoint, whole=True)
    say(
        f"Loaded {checkpoint.source}, trained on images of {tuple(cfg.data.size)}."
        + (" The classifier is new." if is_new else "")
    )
    return model


def build(
    name: str, num_classes: int, loss: str = "softmax", pretrained: bool | str = True, **_: object
) -> ReidModel:
    """Build a model like torchreid's ResNets: pooled features and a classifier.

    ``pretrained`` may be a file. A re-ID checkpoint of ours with this backbone gives its model.
    """
    backbone = preset(name)
    source = default_weights(backbone) if pretrained is True else pretrained
    saved = SavedModel.read(str(source)) if source else None
    if (
        saved
        and saved.record.task == "reid"
        and architecture(saved.backbone()) == architecture(backbone)
    ):
        return _trained(saved, num_classes, loss)
    model = ReidModel(backbone, "none", num_classes, loss)
    if saved:
        model.start_from(saved.checkpoint, None)
        return model
    if pretrained:
        say(f"{name} has no published weights. {random_start_note(backbone)}")
    model.init_weights()
    return model


def _hold_to_size(model: nn.Module, size: tuple[int, ...], source: str) -> None:
    def check(module: nn.Module, inputs: tuple[Tensor]) -> None:
        if (given := tuple(inputs[0].shape[2:])) != size:
            raise InputError(
                f"{source} was trained on images of {size}, not {given}. Pass image_size={size}."
            )

    model.register_forward_pre_hook(check)


def restore(name: str, path: str) -> nn.Module | None:
    """Return ``FeatureExtractor``'s model, or None where neither name nor checkpoint is ours."""
    ours = name in PRESETS and is_ours(PRESETS[name])
    try:
        saved = SavedModel.read(path)
    except InputError:
        if ours or (name in PRESETS and not Path(path).is_file()):
            raise
        return None
    if not saved.checkpoint.record:
        cfg = Config(dict(model=dict(backbone=preset(name), head="none"))) if ours else None
        return trained_model(cfg, saved, "cpu") if cfg else None
    saved.refuse_other_task("reid")
    cfg = saved.config()
    needed, asked = cfg.model.backbone, PRESETS.get(name, {})
    if name and not (type_name(asked) == type_name(needed) and weights_fit(asked, needed)):
        raise InputError(f"{path} needs {describe(needed)}, not {name}. Leave out model_name.")
    model = trained_model(cfg, saved, "cpu")
    _hold_to_size(model, tuple(cfg.data.size), path)
    return model


def _unwrapped(model: nn.Module) -> nn.Module:
    return model.module if isinstance(model, nn.DataParallel) else model


def open_specified_layers(
    original: Callable[..., None], model: nn.Module, open_layers: str | Sequence[str]
) -> None:
    """Let ``open_layers`` name the backbone's stem and stages, as with torchreid's ResNets."""
    names = [open_layers] if isinstance(open_layers, str) else open_layers
    if isinstance(bare := _unwrapped(model), ReidModel) and "backbone" not in names:
        parts = dict([*bare.backbone.named_children(), *bare.named_children()])
        del parts["backbone"]
        model = nn.ModuleDict(parts)
    original(model, open_layers)


def compute_model_complexity(
    original: Callable[..., tuple[int, int]],
    model: nn.Module,
    input_size: Sequence[int],
    verbose: bool = False,
    only_conv_linear: bool = True,
) -> tuple[int, int]:
    """Return the parameters and multiply-adds of inference, with those of our own layers."""
    if not isinstance(bare := _unwrapped(model), ReidModel):
        return original(model, input_size, verbose, only_conv_linear)
    used = (each for name, each in bare.named_parameters() if not name.startswith("classifier."))
    parameters, was_training = sum(each.numel() for each in used), bare.training
    images = torch.rand(tuple(input_size), device=next(bare.parameters()).device)
    count = int(multiply_adds(bare.eval(), [images]))
    if not only_conv_linear:  # Norms, activations and pooling, as torchreid counts them.
        count += original(bare, input_size, False, False)[1] - original(bare, input_size)[1]
    bare.train(was_training)
    if verbose:
        print(f"  Total (params={parameters:,}, flops={count:,})")
    return parameters, count

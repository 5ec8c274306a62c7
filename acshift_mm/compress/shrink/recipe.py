"""The config that fine-tunes a shrunk detector: the original's model, data and length."""

from mmengine.config import Config

from ...errors import InputError
from ...saved.model import SCORING, TRAINING

_NAME = "shrunk.py"
_NEEDED = ("train_dataloader", "train_cfg", "val_dataloader", "val_evaluator")
_KEPT = (*SCORING, *TRAINING, "default_scope", "model", "data_preprocessor")
# Only a config that the user has named holds these.
_KEPT_IF_NAMED = ("custom_imports", "env_cfg")
_LEARNING_RATE = 2e-4


def recipe(original: Config, source: str) -> Config:
    """Return the fine-tuning config. The original's rates suit a fresh start, so it has its own."""
    if missing := [key for key in _NEEDED if not original.get(key)]:
        raise InputError(
            f"The config has no {missing[0]}, which shrink needs to train and to score. Name one "
            "that has with --config."
        )
    settings = {k: v for k, v in original.to_dict().items() if k in _KEPT + _KEPT_IF_NAMED}
    settings["model"].pop("init_cfg", None)
    by_epoch = "max_epochs" in settings["train_cfg"]
    every = 1 if by_epoch else settings["train_cfg"].get("val_interval", 1000)
    log_interval = original.get("log_processor", {}).get("window_size", 50)
    settings.update(
        load_from=source,
        optim_wrapper=dict(
            type="OptimWrapper",
            optimizer=dict(type="MuonAdamW", lr=_LEARNING_RATE, weight_decay=0.0, narrowest=16),
            clip_grad=dict(max_norm=10),
        ),
        param_scheduler=[dict(type="CosineAnnealingLR", by_epoch=False)],
        default_hooks=dict(
            logger=dict(type="LoggerHook", interval=log_interval),
            checkpoint=dict(
                type="CheckpointHook", by_epoch=by_epoch, interval=every, max_keep_ckpts=1
            ),
        ),
        log_processor=dict(by_epoch=by_epoch, window_size=log_interval),
        visualizer=dict(type="DetLocalVisualizer", name="visualizer"),
    )
    return Config(settings, cfg_text=_NAME, filename=_NAME)

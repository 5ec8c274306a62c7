"""mmengine's ``CheckpointHook`` decides when to save. This ties it to the work directory."""

from pathlib import Path

from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner

from ..tree import Settings
from .work_dir import WorkDir

_BEST_PATH, _BEST_SCORE = "best_ckpt", "best_score"


def checkpoint_hooks(runner: Runner) -> list[CheckpointHook]:
    return [hook for hook in runner.hooks if isinstance(hook, CheckpointHook)]


def without_history(hub: Settings) -> Settings:
    """Return the message hub's state without its pickled loss curves, which the log has too."""
    info = {k: v for k, v in hub["runtime_info"].items() if k != "dataset_meta"}
    return dict(log_scalars={}, runtime_info=info, resumed_keys=dict.fromkeys(info, True))


def find_best_again(runner: Runner, work_dir: WorkDir, resumed: Path) -> None:
    """Update the absolute paths of a resumed run's best checkpoints, as folders get copied."""
    hub = runner.message_hub
    for key in [key for key in hub.runtime_info if key.startswith(_BEST_PATH)]:
        recorded = Path(hub.get_info(key))
        places = (resumed.parent / recorded.name, recorded)
        found = (Path(work_dir.current_place(str(place))) for place in places)
        if best := next((path for path in found if path.is_file()), None):
            hub.update_info(key, str(best))
        else:  # It is gone, so the next validation chooses anew.
            hub.pop_info(key)
            hub.pop_info(key.replace(_BEST_PATH, _BEST_SCORE, 1))


def best_checkpoints(runner: Runner, validations: dict[int, Settings]) -> dict[str, Settings]:
    """Return the best checkpoint and all its scores, for each metric of ``save_best``."""
    info, best = runner.message_hub.runtime_info, {}
    for hook in checkpoint_hooks(runner):
        for metric in hook.key_indicators if hook.save_best else ():
            suffix = f"_{metric}" if len(hook.key_indicators) > 1 else ""
            if path := info.get(_BEST_PATH + suffix):
                score = info[_BEST_SCORE + suffix]
                whole = (scores for scores in validations.values() if scores.get(metric) == score)
                best[metric] = dict(checkpoint=path, metrics=next(whole, {metric: score}))
    return best

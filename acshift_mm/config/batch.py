"""Keep a recipe's total batch on more GPUs than its per-GPU batch was chosen for."""

from mmengine.dist import get_world_size

from ..checkpoint.read import Checkpoint
from .editor import ConfigEditor

KEY = "recipe_batch"


def share_batch(editor: ConfigEditor, resumed: Checkpoint | None) -> None:
    """Lower the per-GPU batch size so that all ranks together keep the recipe's total.
    ``recipe_batch = dict(per_gpu=32, total=128)`` gives each of 8 GPUs 16 images. A batch size of
    the user's own stays, and so does that of a run begun without this setting.
    """
    recipe, ranks = editor.cfg.get(KEY), get_world_size()
    if not recipe or (resumed and KEY not in resumed.record.get("config", {})):
        return
    loader, share = editor.cfg.get("train_dataloader") or {}, max(recipe.total // ranks, 1)
    if share < recipe.per_gpu == loader.get("batch_size"):
        editor.set(loader, "batch_size", share, f"{ranks} ranks share a batch of {recipe.total}")

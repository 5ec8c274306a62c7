"""``hf://OWNER/REPO`` for any ``init_cfg`` or ``load_from``, and mixed precision on a CPU."""

from mmengine.runner.checkpoint import CheckpointLoader

from ..checkpoint.read import Settings, read_checkpoint
from ..compat import cpu_training as cpu_training  # Registers CpuAmpOptimWrapper.


@CheckpointLoader.register_scheme("hf://", force=True)
def _load_from_hub(filename: str, map_location: object = None) -> Settings:
    checkpoint = read_checkpoint(filename)
    return dict(checkpoint.extras, state_dict=checkpoint.state_dict, meta=checkpoint.meta)

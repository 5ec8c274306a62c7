"""What any of mmengine's runners gets: our hooks, ``hf://`` names and a check of the weights."""

from mmengine.runner.checkpoint import CheckpointLoader

from ..checkpoint.dropped import refuse_dropped_weights
from ..checkpoint.read import read_checkpoint
from ..compat import cpu_training as cpu_training  # Registers CpuAmpOptimWrapper.
from ..compat.lenient_loading import check_before_loading
from ..engine import hooks as hooks  # Registers those that saved configs name.
from ..engine import muon as muon  # Registers MuonAdamW.
from ..tree import Settings

check_before_loading(refuse_dropped_weights)


@CheckpointLoader.register_scheme("hf://", force=True)
def _load_from_hub(filename: str, map_location: object = None) -> Settings:
    checkpoint = read_checkpoint(filename)
    return dict(checkpoint.extras, state_dict=checkpoint.state_dict, meta=checkpoint.meta)

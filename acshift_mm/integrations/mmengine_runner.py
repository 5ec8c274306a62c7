"""What any of mmengine's runners gets: our hooks, ``hf://`` and ``.npz`` weights, and a check."""

from collections import OrderedDict

from mmengine.runner.checkpoint import CheckpointLoader

from ..checkpoint import tensorpack
from ..checkpoint.dropped import refuse_dropped_weights
from ..checkpoint.read import META_KEY, read_checkpoint
from ..compat import cpu_training as cpu_training  # Registers CpuAmpOptimWrapper.
from ..compat.lenient_loading import check_before_loading
from ..engine import hooks as hooks  # Registers those that saved configs name.
from ..engine import muon as muon  # Registers MuonAdamW.
from ..tree import Settings

check_before_loading(refuse_dropped_weights)


# mmengine tries the patterns in reverse order, so "~" puts ours before its "http://".
@CheckpointLoader.register_scheme(["hf://", f"~?{tensorpack.SOURCE}"], force=True)
def _load(filename: str, map_location: object = None) -> Settings:
    checkpoint = read_checkpoint(filename)
    state = OrderedDict(checkpoint.state_dict)
    if checkpoint.backbone.get("same_padding"):  # For refuse_dropped_weights.
        recorded = dict(backbone={META_KEY: dict(same_padding=True)})
        state._metadata = recorded  # type: ignore[attr-defined]
    return dict(checkpoint.extras, state_dict=state, meta=checkpoint.meta)

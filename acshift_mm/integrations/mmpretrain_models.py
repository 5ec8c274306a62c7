"""Our classification configs in ``mmpretrain.list_models`` and ``get_model``."""

from mmpretrain.apis.model import ModelHub

from ..config.loading import SHIPPED

ModelHub.register_model_index(SHIPPED / "classification" / "model-index.yml")

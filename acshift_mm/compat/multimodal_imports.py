"""With a recent transformers installed, importing ``mmpretrain.models`` raises a ``TypeError``.

Its multimodal models use names that transformers has dropped, and mmdet imports it too. Here
mmpretrain leaves those models out, as it does without transformers. Delete this when they import.
"""

from types import ModuleType

from wrapt import register_post_import_hook


def _leave_out(dependency: ModuleType) -> None:
    # The OneDL fork, which has another distribution name, follows transformers up to 5.
    too_new = "4.56" if dependency.satisfy_requirement("mmpretrain") else "5"
    if dependency.satisfy_requirement(f"transformers>={too_new}"):
        vars(dependency)["WITH_MULTIMODAL"] = False


def install() -> None:
    register_post_import_hook(_leave_out, "mmpretrain.utils.dependency")

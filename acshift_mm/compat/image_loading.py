"""mmcv's ``LoadImageFromFile`` cuts 16-bit images to their top byte, and fails with a traceback.

A subclass takes its name in the registry. Configs keep that name, which mmdet's inferencers look
for, and pipelines that hooks build later get the subclass too. Delete this when mmcv lets a program
supply the decoder.
"""


def replace_loader(loader: type) -> None:
    from mmengine.registry import TRANSFORMS

    if TRANSFORMS.get(loader.__name__) in loader.__bases__:  # A user's own replacement stays.
        TRANSFORMS.register_module(module=loader, force=True)

# The shift paper's ImageNet recipe: SGD 0.1 at batch 128, for 100 epochs.
_base_ = "mmpretrain::resnet/resnet101_8xb32_in1k.py"

custom_imports = dict(imports=["acshift_mm"])

optim_wrapper = dict(optimizer=dict(weight_decay=4e-5))
auto_scale_lr = dict(enable=True, base_batch_size=128)
# Where several GPUs would exceed the total, each takes its share of it.
recipe_batch = dict(per_gpu=32, total=128)

# The ACNet paper's ImageNet recipe: SGD 0.1 at batch 256, for 120 epochs.
_base_ = "mmpretrain::resnet/resnet50_8xb32_in1k.py"

custom_imports = dict(imports=["acshift_mm"])

train_cfg = dict(max_epochs=120)
param_scheduler = dict(milestones=[30, 60, 90, 105])
# As in the authors' code: Nesterov momentum, and decay on weights only.
optim_wrapper = dict(
    optimizer=dict(nesterov=True),
    paramwise_cfg=dict(
        norm_decay_mult=0.0, bias_decay_mult=0.0, custom_keys=dict(logits=dict(decay_mult=0.0))
    ),
)
auto_scale_lr = dict(enable=True, base_batch_size=256)
# Where several GPUs would exceed the total, each takes its share of it.
recipe_batch = dict(per_gpu=32, total=256)

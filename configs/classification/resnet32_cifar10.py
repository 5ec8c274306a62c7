# ResNet-32, on mmpretrain's CIFAR-10 recipe: SGD 0.1 at batch 128, for 200 epochs.
_base_ = "mmpretrain::resnet/resnet18_8xb16_cifar10.py"

custom_imports = dict(imports=["acshift_mm"])

model = dict(
    backbone=dict(
        type="PlainResNet",
        depth=32,
        base_channels=16,
        cifar_stem=True,
        num_stages=3,
        out_indices=(2,),
    ),
    head=dict(in_channels=64),
)
train_dataloader = dict(batch_size=128)
val_dataloader = dict(batch_size=128)
test_dataloader = val_dataloader
# As in the ACNet authors' code: Nesterov momentum, and decay on weights only.
optim_wrapper = dict(
    optimizer=dict(nesterov=True),
    paramwise_cfg=dict(
        norm_decay_mult=0.0, bias_decay_mult=0.0, custom_keys=dict(logits=dict(decay_mult=0.0))
    ),
)
auto_scale_lr = dict(enable=True, base_batch_size=128)
# Where several GPUs would exceed the total, each takes its share of it.
recipe_batch = dict(per_gpu=128, total=128)

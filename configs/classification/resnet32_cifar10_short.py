# ResNet-32 in 30 epochs, which a CPU can afford. The recipe was chosen for this network, on
# held-out training images.
_base_ = "./resnet32_cifar10.py"

model = dict(head=dict(loss=dict(type="LabelSmoothLoss", label_smooth_val=0.1, mode="original")))
train_dataloader = dict(batch_size=256)
auto_scale_lr = dict(base_batch_size=256)
recipe_batch = dict(per_gpu=256, total=256)

train_cfg = dict(max_epochs=30, val_interval=10)
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="MuonAdamW", lr=6e-3, weight_decay=0.02, narrowest=16),
)
linear = dict(type="LinearLR", convert_to_iter_based=True)
param_scheduler = [
    dict(linear, start_factor=1e-3, end=4),
    dict(linear, start_factor=1, end_factor=0, begin=4, end=30),
]
default_hooks = dict(checkpoint=dict(max_keep_ckpts=1))

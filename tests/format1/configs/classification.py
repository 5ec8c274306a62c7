_base_ = "mmpretrain::resnet/resnet50_8xb16_cifar10.py"

model = dict(backbone=dict(base_channels=2, stem_channels=5), head=dict(in_channels=64))
train_dataloader = dict(batch_size=6, num_workers=0)
val_dataloader = dict(num_workers=0)
test_dataloader = val_dataloader
train_cfg = dict(max_epochs=4, val_interval=1)
param_scheduler = dict(_delete_=True, type="OneCycleLR", eta_max=0.05, by_epoch=False)
default_hooks = dict(checkpoint=dict(save_best="accuracy/top1"))

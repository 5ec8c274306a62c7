# 1,000 steps on small pictures, for a CPU. The settings were chosen with data.held_out=80.
# Three stages leave an 8×4 map, where the fourth would leave 4×2. Many identities with one image
# from each camera give hard triplets. timm's norms have large weights, and need a higher rate.
_base_ = "./trinet_acnet_r50_cuhk03.py"

model = dict(backbone=dict(num_stages=3, frozen_stages=1))
data = dict(size=(128, 64), identities=24, images=2, erasing=0.0, workers=0)
loss = dict(mining="weighted")
schedule = dict(
    steps=1000,
    lr=1e-3,
    norm_lr_factor=10,
    warm_up=30,
    decay_after=0.5,
    final_factor=0.03,
    save_every=200,
)

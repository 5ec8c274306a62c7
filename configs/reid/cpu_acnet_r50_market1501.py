# For a good score on a CPU. Three stages leave an 8×4 map of a 128×64 crop, at half the cost of
# four with a last stride of 1. The head, the batch and Muon were chosen in short runs on held-out
# training identities. The number of steps and Muon's rate for this length were not tuned.
_base_ = "./trinet_acnet_r50_cuhk03.py"

model = dict(
    backbone=dict(num_stages=3, init_cfg=dict(checkpoint="hf://timm/resnet50.tv_in1k")),
    head="norm",
    pooling="max",
    stripes=2,
    flip=True,
)
data = dict(root="data/market1501", size=(128, 64), identities=24, images=2, workers=0)
loss = dict(mining="weighted", cross_entropy=1.0)
schedule = dict(
    steps=4000,
    lr=1e-3,
    muon_lr=7e-3,
    norm_lr_factor=3,
    warm_up=50,
    decay="linear",
    decay_after=0.3,
    final_factor=0.0,
    save_every=200,
)

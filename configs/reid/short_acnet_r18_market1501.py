# One pass over Market-1501 at depth 18, in minutes on a CPU: for trying settings and for `compare`.
# So short a run gains nothing from stripes.
_base_ = "./cpu_acnet_r50_market1501.py"

model = dict(
    backbone=dict(
        depth=18, frozen_stages=1, init_cfg=dict(checkpoint="hf://timm/resnet18.tv_in1k")
    ),
    pooling="average",
    stripes=0,
    flip=False,
)
data = dict(erasing=0.0)
schedule = dict(steps=250, muon_lr=2e-2, warm_up=12, save_every=250)

# For the best score, after Luo et al. 2019: last stride 1, a norm neck, and cross-entropy with
# label smoothing beside the triplet loss.
_base_ = "./trinet_acnet_r50_cuhk03.py"

model = dict(backbone=dict(strides=(1, 2, 2, 1)), head="norm")
data = dict(identities=16)
loss = dict(cross_entropy=1.0, label_smoothing=0.1)
schedule = dict(
    steps=14000, lr=3.5e-4, weight_decay=5e-4, warm_up=1000, decay_after=0.35, final_factor=0.01
)

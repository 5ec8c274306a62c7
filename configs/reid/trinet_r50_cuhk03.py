# The baseline: TriNet with random erasing, on CUHK03's detected images under the 767/700 protocol.
# The batch, optimiser and schedule are those of Hermans et al. 2017. The starting weights are
# timm's, brought to torchvision's scale as they load, so that their learning rate fits.
task = "reid"

model = dict(
    backbone=dict(
        type="ResNet",
        depth=50,
        norm_eval=False,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet50.a1_in1k"),
    ),
    head="trinet",
    data_preprocessor=dict(
        mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True
    ),
)
data = dict(
    root="data/cuhk03", variant="detected", size=(256, 128), identities=18, images=4, erasing=0.5
)
loss = dict(margin="soft", mining="hard")
schedule = dict(steps=25000, lr=3e-4, decay_after=0.6, final_factor=1e-3, save_every=1000)
evaluation = dict(rerank=False)

task = "reid"

model = dict(
    backbone=dict(type="ACNetResNet", depth=50, connection="pixel", base_channels=2, num_stages=2),
    head="norm",
)
data = dict(size=(64, 32), identities=4, images=3, workers=0)
loss = dict(mining="weighted", cross_entropy=1.0)
schedule = dict(steps=4, lr=2e-3, save_every=2)

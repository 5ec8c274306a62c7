# The CPU's recipe at the usual 256×128, with four stages, for 60 passes over the data.
# We have not run it.
_base_ = "./cpu_acnet_r50_market1501.py"

model = dict(backbone=dict(num_stages=4, strides=(1, 2, 2, 1)))
data = dict(size=(256, 128), identities=32, workers=8)
schedule = dict(steps=12000, lr=5e-4, muon_lr=3e-3, warm_up=300, save_every=1000)

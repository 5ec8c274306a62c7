# Pixel-aware ACNet.
_base_ = "./acnet_r50_in1k.py"

model = dict(backbone=dict(connection="pixel"))

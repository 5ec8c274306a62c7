# Flattened, with the neighbourhood "none".
_base_ = "./shift4c_flat35_in1k.py"

model = dict(backbone=dict(neighborhood="none"))

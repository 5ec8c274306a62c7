# Flattened, with the neighbourhood "4c-no-origin".
_base_ = "./shift4c_flat35_in1k.py"

model = dict(backbone=dict(neighborhood="4c-no-origin"))

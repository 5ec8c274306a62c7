# One shift per block, with the neighbourhood "8c-no-origin".
_base_ = "./shift4c_single_r101_in1k.py"

model = dict(backbone=dict(neighborhood="8c-no-origin"))

# Multi-shift, with the neighbourhood "8c".
_base_ = "./shift4c_r101_in1k.py"

model = dict(backbone=dict(neighborhood="8c"))

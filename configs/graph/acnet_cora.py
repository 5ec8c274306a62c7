# The GCN with ACNet's generalized layer first: α = 0, β = 1, and γ learned.
_base_ = "./gcn_cora_tuned.py"

model = dict(
    backbone=dict(type="ACNetConv", branches=("local", "global"), learned=("global",), spread=0.1)
)

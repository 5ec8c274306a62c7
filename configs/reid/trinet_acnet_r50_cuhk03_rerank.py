# The paper's re-ranked row, trained at batch 32.
_base_ = "./trinet_acnet_r50_cuhk03.py"

data = dict(identities=8)
evaluation = dict(rerank=True)

# Market-1501's recipe for a GPU, shortened for fewer images. We have not run it.
_base_ = "./gpu_acnet_r50_market1501.py"

data = dict(root="data/cuhk03")
schedule = dict(steps=8000)

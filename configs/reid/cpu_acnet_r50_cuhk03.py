# Market-1501's recipe for a CPU, shortened for fewer images.
_base_ = "./cpu_acnet_r50_market1501.py"

data = dict(root="data/cuhk03")
schedule = dict(steps=1400)

# Market-1501's recipe for a CPU, for fewer and narrower images. The size, the stripes, the weight
# decay and the number of passes were chosen at depth 18 on held-out training identities.
_base_ = "./cpu_acnet_r50_market1501.py"

model = dict(stripes=6)
data = dict(root="data/cuhk03", size=(192, 64))
schedule = dict(steps=750, muon_weight_decay=0.3)

# The same GCN under our settings, chosen on the validation nodes.
_base_ = "./gcn_cora.py"

model = dict(hidden=32, dropout=0.7)
schedule = dict(epochs=400, lr=0.03, consistency=1.0)

# The two-layer GCN under the settings of Kipf and Welling 2017: the ACNet paper's baseline.
task = "graph"

data_root = "data/cora"
model = dict(backbone=dict(type="GCNConv"), hidden=16, dropout=0.5)
schedule = dict(seeds=10, epochs=200, lr=0.01, weight_decay=5e-4)

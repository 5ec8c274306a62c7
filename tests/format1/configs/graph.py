task = "graph"

data_root = None
model = dict(backbone=dict(type="ACNetConv"), hidden=8, dropout=0.5)
schedule = dict(seeds=2, epochs=100)

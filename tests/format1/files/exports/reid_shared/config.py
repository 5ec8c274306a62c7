custom_imports = dict(imports=[
    'acshift_mm',
])
data = dict(
    cross_root=None,
    erasing=0.5,
    held_out=0,
    identities=4,
    images=3,
    root='data/people',
    size=(
        64,
        32,
    ),
    variant='detected',
    workers=0)
launcher = 'none'
load_from = None
loss = dict(cross_entropy=1.0, mining='weighted')
model = dict(
    backbone=dict(
        base_channels=2,
        connection='pixel',
        depth=50,
        num_stages=2,
        type='ACNetResNet'),
    head='norm')
randomness = dict(seed=0)
resume = False
schedule = dict(lr=0.002, save_every=2, steps=4)
starting_weights = None
task = 'reid'

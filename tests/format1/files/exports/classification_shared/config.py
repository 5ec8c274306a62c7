auto_scale_lr = dict(base_batch_size=128)
custom_imports = dict(imports=[
    'acshift_mm',
])
data_preprocessor = dict(
    mean=[
        125.307,
        122.961,
        113.8575,
    ],
    num_classes=3,
    std=[
        51.5865,
        50.847,
        51.255,
    ],
    to_rgb=False)
dataset_type = 'CIFAR10'
default_hooks = dict(
    checkpoint=dict(
        _scope_='mmpretrain',
        interval=1,
        save_best='accuracy/top1',
        type='CheckpointHook'),
    logger=dict(_scope_='mmpretrain', interval=100, type='LoggerHook'),
    param_scheduler=dict(_scope_='mmpretrain', type='ParamSchedulerHook'),
    sampler_seed=dict(_scope_='mmpretrain', type='DistSamplerSeedHook'),
    timer=dict(_scope_='mmpretrain', type='IterTimerHook'),
    visualization=dict(
        _scope_='mmpretrain', enable=False, type='VisualizationHook'))
default_scope = 'mmpretrain'
env_cfg = dict(
    cudnn_benchmark=False,
    dist_cfg=dict(backend='nccl'),
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0))
launcher = 'none'
load_from = None
log_level = 'INFO'
model = dict(
    _scope_='mmpretrain',
    backbone=dict(
        base_channels=2,
        cifar_stem=True,
        connection='dataset',
        depth=50,
        norm_eval=False,
        num_stages=4,
        out_indices=(3, ),
        stem_channels=5,
        style='pytorch',
        type='ACNetResNet'),
    head=dict(
        in_channels=64,
        loss=dict(loss_weight=1.0, type='CrossEntropyLoss'),
        num_classes=3,
        type='LinearClsHead'),
    neck=dict(type='GlobalAveragePooling'),
    type='ImageClassifier')
optim_wrapper = dict(
    optimizer=dict(
        _scope_='mmpretrain',
        lr=0.1,
        momentum=0.9,
        type='SGD',
        weight_decay=0.0001))
param_scheduler = dict(by_epoch=False, eta_max=0.05, type='OneCycleLR')
randomness = dict(deterministic=False, seed=0)
resume = False
starting_weights = None
test_cfg = dict()
test_dataloader = dict(
    batch_size=16,
    collate_fn=dict(type='default_collate'),
    dataset=dict(
        classes=[
            'checks',
            'rings',
            'stripes',
        ],
        pipeline=[
            dict(type='PackInputs'),
        ],
        role='val',
        source='/tmp/run/data/patterns/val',
        type='LabelledImages'),
    num_workers=0,
    persistent_workers=False,
    sampler=dict(_scope_='mmpretrain', shuffle=False, type='DefaultSampler'))
test_evaluator = dict(_scope_='mmpretrain', topk=(1, ), type='Accuracy')
test_pipeline = [
    dict(_scope_='mmpretrain', type='PackInputs'),
]
train_cfg = dict(by_epoch=True, max_epochs=4, val_interval=1)
train_dataloader = dict(
    batch_size=6,
    collate_fn=dict(type='default_collate'),
    dataset=dict(
        classes=[
            'checks',
            'rings',
            'stripes',
        ],
        pipeline=[
            dict(crop_size=32, padding=4, type='RandomCrop'),
            dict(direction='horizontal', prob=0.5, type='RandomFlip'),
            dict(type='PackInputs'),
        ],
        role='train',
        source='/tmp/run/data/patterns/train',
        type='LabelledImages'),
    num_workers=0,
    persistent_workers=False,
    sampler=dict(_scope_='mmpretrain', shuffle=True, type='DefaultSampler'))
train_pipeline = [
    dict(_scope_='mmpretrain', crop_size=32, padding=4, type='RandomCrop'),
    dict(
        _scope_='mmpretrain',
        direction='horizontal',
        prob=0.5,
        type='RandomFlip'),
    dict(_scope_='mmpretrain', type='PackInputs'),
]
val_cfg = dict()
val_dataloader = dict(
    batch_size=16,
    collate_fn=dict(type='default_collate'),
    dataset=dict(
        classes=[
            'checks',
            'rings',
            'stripes',
        ],
        pipeline=[
            dict(type='PackInputs'),
        ],
        role='val',
        source='/tmp/run/data/patterns/val',
        type='LabelledImages'),
    num_workers=0,
    persistent_workers=False,
    sampler=dict(_scope_='mmpretrain', shuffle=False, type='DefaultSampler'))
val_evaluator = dict(_scope_='mmpretrain', topk=(1, ), type='Accuracy')
vis_backends = [
    dict(_scope_='mmpretrain', type='LocalVisBackend'),
]
visualizer = dict(
    _scope_='mmpretrain',
    type='UniversalVisualizer',
    vis_backends=[
        dict(type='LocalVisBackend'),
    ])

"""The types and arguments that may be built from a record.

A listed type takes numbers and flags under any argument, and text only under the arguments that
its rule lists. Before you add either, read the class: it must not evaluate, import, open or fetch
what it is given, in its constructor or later. The only files named here are a data set's, which
``test`` and ``shrink`` read. Each backbone family is listed where ``ResNet`` is.
"""

from typing import NamedTuple


class Rule(NamedTuple):
    """The safe types at dotted paths, without indices, that match ``where``. The first fit wins."""

    where: str
    types: str
    text_arguments: str = ""


# These arguments name a type, as ``type`` does.
TYPE_ARGUMENTS = ("type", "base", "constructor", "ema_type", "resize_type")
# These name files to load or to write, and no output depends on them. They are left out.
DROPPED_ARGUMENTS = ("pretrained", "outfile_prefix", "out_dir", "save_dir", "test_out_dir")

_MODEL = r"(model|data_preprocessor)\b.*"
_PIPELINE = r".*pipeline(\.transforms)?"
_DATASET = r"\w+_dataloader\.dataset.*"
_LAYERS = """BN BN2d SyncBN GN LN ReLU ReLU6 LeakyReLU SiLU Swish GELU Conv2d ShiftConv2d DCN DCNv2
    ContextBlock NonLocal2d ResNet AdaptiveBackbone AdaptiveCNN ChannelAdapter
    mmdet.ResNet mmdet.ResNeXt"""
_LAYER_TEXT = "style connection position mode pooling_type fusion_types arch"
_TRANSFORMS = "LoadImageFromFile Resize RandomResize RandomChoiceResize RandomChoice RandomFlip Pad"
_TRANSFORM_TEXT = "color_type imdecode_backend backend interpolation direction meta_keys"

_COMMON = (
    Rule(r".*init_cfg.*", "Pretrained Normal TruncNormal Xavier Kaiming Constant Uniform",
         "layer name distribution mode nonlinearity prefix"),
    Rule(r"\w+_dataloader\.(sampler|collate_fn)",
         "DefaultSampler InfiniteSampler default_collate pseudo_collate"),
    Rule(r"(train|val|test)_cfg", "EpochBasedTrainLoop IterBasedTrainLoop ValLoop TestLoop"),
    Rule(r"optim_wrapper", "OptimWrapper AmpOptimWrapper CpuAmpOptimWrapper "
         "DefaultOptimWrapperConstructor", "loss_scale"),
    Rule(r"optim_wrapper\.optimizer", "SGD Adam AdamW MuonAdamW"),
    Rule(r"param_scheduler", "LinearLR ConstantLR StepLR MultiStepLR CosineAnnealingLR OneCycleLR"),
    Rule(r"default_hooks\.(?!visualization)\w+|custom_hooks",
         """IterTimerHook LoggerHook ParamSchedulerHook CheckpointHook DistSamplerSeedHook EMAHook
         EarlyStoppingHook StepSeedHook HealthHook ProgressHook NumClassCheckHook SyncNormHook
         PipelineSwitchHook YOLOXModeSwitchHook ExpMomentumEMA""",
         "priority save_best rule monitor"),
    Rule(r"log_processor", "LogProcessor"),
    Rule(r"visualizer\.vis_backends", "LocalVisBackend TensorboardVisBackend"),
    Rule(r"env_cfg\.\w+", "", "backend mp_start_method"),
)  # fmt: skip

_DETECTION = (
    Rule(r"model\..*\.nms", "nms soft_nms", "method"),
    Rule(r"model\..*\.roi_layer", "RoIAlign RoIPool", "pool_mode"),
    Rule(r"model\..*(_coder|_generator|assigner|\.sampler|match_costs|iou_calculator)",
         """AnchorGenerator MlvlPointGenerator SSDAnchorGenerator YOLOAnchorGenerator GridAssigner
         DeltaXYWHBBoxCoder DistancePointBBoxCoder YOLOBBoxCoder MaxIoUAssigner ATSSAssigner IoUCost
         HungarianAssigner SimOTAAssigner DynamicSoftLabelAssigner TaskAlignedAssigner BBoxL1Cost
         ClassificationCost FocalLossCost BboxOverlaps2D RandomSampler PseudoSampler OHEMSampler""",
         "box_format iou_mode"),
    Rule(_MODEL,
         f"""{_LAYERS} ResNeXt ResNetV1d Res2Net MobileNetV2 Darknet CSPDarknet CSPNeXt SSDVGG
         SwinTransformer mmpretrain.ConvNeXt DetDataPreprocessor BatchFixedSizePad
         BatchSyncRandomResize ShiftDetector PrunedDetector
         FasterRCNN MaskRCNN CascadeRCNN HybridTaskCascade
         RetinaNet FCOS ATSS GFL TOOD VFNet SOLOv2 DETR DeformableDETR DINO RTMDet YOLOX YOLOV3
         SingleStageDetector FPN PAFPN ChannelMapper CSPNeXtPAFPN YOLOXPAFPN YOLOV3Neck SSDNeck
         RPNHead StandardRoIHead CascadeRoIHead HybridTaskCascadeRoIHead SingleRoIExtractor ResLayer
         BBoxHead ConvFCBBoxHead Shared2FCBBoxHead Shared4Conv1FCBBoxHead FCNMaskHead HTCMaskHead
         FusedSemanticHead RetinaHead RetinaSepBNHead FCOSHead ATSSHead GFLHead TOODHead VFNetHead
         SOLOV2Head DETRHead DeformableDETRHead DINOHead RTMDetSepBNHead RTMDetInsSepBNHead SSDHead
         YOLOXHead YOLOV3Head CrossEntropyLoss FocalLoss QualityFocalLoss DistributionFocalLoss
         VarifocalLoss L1Loss SmoothL1Loss MSELoss IoULoss GIoULoss DIoULoss CIoULoss
         BoundedIoULoss DiceLoss VotingBBoxHead
         BaseReID ReIDDataPreprocessor mmpretrain.ResNet GlobalAveragePooling LinearReIDHead BN1d
         mmpretrain.CrossEntropyLoss TripletLoss""",
         f"{_LAYER_TEXT} add_extra_convs anchor_type kernel reduction"),
    Rule(_PIPELINE,
         f"""{_TRANSFORMS} FixScaleResize LoadAnnotations FilterAnnotations RandomCrop Expand Mosaic
         MixUp CachedMosaic CachedMixUp CopyPaste RandomAffine MinIoURandomCrop YOLOXHSVRandomAug
         PhotoMetricDistortion ObjectCrop PackDetInputs TransformBroadcaster PackReIDInputs""",
         f"{_TRANSFORM_TEXT} crop_type"),
    Rule(_DATASET, "CocoDataset VOCDataset XMLDataset ConcatDataset RepeatDataset "
         "ClassBalancedDataset MultiImageMixDataset ReIDDataset",
         "data_root ann_file img img_path seg sub_data_root img_subdir ann_subdir classes "
         "ignore_keys"),
    Rule(r"train_dataloader\.batch_sampler", "AspectRatioBatchSampler"),
    Rule(r"\w+_evaluator", "CocoMetric CheckedCocoMetric VOCMetric ReIDMetrics",
         "ann_file metric metric_items eval_mode prefix"),
    Rule(r"default_hooks\.visualization", "DetVisualizationHook"),
    Rule(r"visualizer", "DetLocalVisualizer", "name"),
)  # fmt: skip

_CLASSIFICATION = (
    Rule(r"model\.train_cfg\.augments", "Mixup CutMix"),
    Rule(_MODEL,
         f"""{_LAYERS} ResNeXt ResNetV1c ResNetV1d ResNet_CIFAR MobileNetV2 ConvNeXt ImageClassifier
         ClsDataPreprocessor GlobalAveragePooling LinearClsHead MultiLabelLinearClsHead
         CrossEntropyLoss LabelSmoothLoss""", f"{_LAYER_TEXT} reduction"),
    Rule(_PIPELINE, f"""{_TRANSFORMS} ResizeEdge CenterCrop RandomCrop RandomResizedCrop ColorJitter
         RandomErasing PackInputs""", f"{_TRANSFORM_TEXT} edge mode padding_mode"),
    Rule(_DATASET, "LabelledImages CustomDataset ImageNet CIFAR10 CIFAR100 ConcatDataset "
         "RepeatDataset ClassBalancedDataset", "source role image_dir data_root data_prefix "
         "img_path ann_file split extensions classes aliases"),
    Rule(r"\w+_evaluator", "Accuracy SingleLabelMetric MultiLabelMetric AveragePrecision",
         "items average prefix"),
    Rule(r"default_hooks\.visualization", "VisualizationHook"),
    Rule(r"visualizer", "UniversalVisualizer", "name"),
)  # fmt: skip

RULES = {
    "detection": (*_COMMON, *_DETECTION),
    "classification": (*_COMMON, *_CLASSIFICATION),
    "reid": (
        _COMMON[0],
        Rule(_MODEL, _LAYERS, f"{_LAYER_TEXT} head pooling"),
        Rule(r"data|loss|schedule", "", "root cross_root more_roots variant margin mining decay"),
    ),
    "graph": (Rule(_MODEL, "ACNetConv GCNConv", "branches learned"), Rule("", "", "data_root")),
}

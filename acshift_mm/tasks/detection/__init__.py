"""Detection and instance segmentation, on mmdet."""

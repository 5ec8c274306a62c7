"""Readers of COCO, VOC and YOLO labels. Each gives ``Labels``, which are checked later."""

"""The largest input that is taken. Past these, one mistyped number would cost gigabytes."""

# The largest phone photos have 200 million.
MAX_PIXELS = 250_000_000
# pycocotools walks a polygon's whole outline, inside the image or not. A JPEG ends at 65,535.
MAX_COORDINATE = 100_000
# Each index up to the largest gets a row of the classifier. ImageNet-21k has 21,841.
MAX_CLASSES = 100_000
# One image's VOC or YOLO labels.
MAX_LABEL_BYTES = 64 * 2**20

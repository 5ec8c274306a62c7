"""Write the same labelled images as each labelling tool exports them.

A data set is ``{split: {image name: [(class, (x, y, width, height)), …]}}``.
"""

import json
from xml.sax.saxutils import escape

from PIL import Image

WIDTH, HEIGHT = 64, 48
CLASSES = ["traffic light", "no", '<b>&"x']


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (WIDTH, HEIGHT), (sum(path.name.encode()) % 256, 90, 0)).save(path)


def outline(x, y, w, h):
    return [x, y, x + w, y, x + w, y + h, x, y + h]


def xml(name, objects, database="Unknown", first=0, number=str):
    entries = "".join(
        f"<object><name>{escape(label)}</name><difficult>0</difficult><bndbox>"
        f"<xmin>{number(x + first)}</xmin><xmax>{number(x + w + first)}</xmax>"
        f"<ymin>{number(y + first)}</ymin><ymax>{number(y + h + first)}</ymax></bndbox>"
        "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part></object>\n"
        for label, (x, y, w, h) in objects
    )
    return (
        f"<annotation><filename>{name}.jpg</filename><source><database>{database}</database>"
        f"</source><size><width>{WIDTH}</width><height>{HEIGHT}</height></size>\n{entries}"
        "</annotation>"
    )


def rows(objects, classes=CLASSES, polygons=False):
    lines = []
    for label, (x, y, w, h) in objects:
        values = outline(x, y, w, h) if polygons else [x + w / 2, y + h / 2, w, h]
        fractions = (f"{v / (WIDTH, HEIGHT)[n % 2]:.6f}" for n, v in enumerate(values))
        lines.append(f"{classes.index(label)} {' '.join(fractions)}\n")
    return "".join(lines)


def coco(part, prefix=""):
    objects = [(n, *each) for n, listed in enumerate(part.values()) for each in listed]
    content = dict(
        images=[
            dict(id=n, file_name=f"{prefix}{name}.jpg", width=WIDTH, height=HEIGHT)
            for n, name in enumerate(part)
        ],
        categories=[dict(id=n, name=name) for n, name in enumerate(CLASSES)],
        annotations=[
            dict(id=k, image_id=n, category_id=CLASSES.index(label), bbox=box, area=box[2] * box[3])
            for k, (n, label, box) in enumerate(objects)
        ],
    )
    return json.dumps(content)


def each(data):
    return ((split, name, objects) for split in data for name, objects in data[split].items())


def joined(data):
    return {name: objects for _, name, objects in each(data)}


def lines(names):
    return "".join(f"{name}\n" for name in names)


def names_yaml():
    return f"names:\n  0: {CLASSES[0]}\n  1: {CLASSES[1]}\n  2: '{CLASSES[2]}'\n"


def coco_own(root, data):
    for split, name, _ in each(data):
        image(root / f"{split}2017/{name}.jpg")
    for split, part in data.items():
        put(root / f"annotations/instances_{split}2017.json", coco(part))


def voc_own(root, data):
    home = root / "VOCdevkit/VOC2012"
    for _, name, objects in each(data):
        image(home / f"JPEGImages/{name}.jpg")
        image(home / f"SegmentationClass/{name}.png")
        put(home / f"Annotations/{name}.xml", xml(name, objects, "The VOC2012 Database", 1))
    for split, part in (data | dict(trainval=joined(data))).items():
        put(home / f"ImageSets/Main/{split}.txt", lines(part))
        put(home / f"ImageSets/Main/cat_{split}.txt", lines(f"{name} -1" for name in part))
        put(home / f"ImageSets/Segmentation/{split}.txt", lines(list(joined(data))[:1]))


def voc_roboflow(root, data):
    put(root / "README.roboflow.txt", "Exported on 1 May\n")
    for split, name, objects in each(data):
        folder = root / dict(train="train", val="valid")[split]
        image(folder / f"{name}.jpg")
        put(folder / f"{name}.xml", xml(name, objects, "roboflow.com", 1))


def voc_cvat(root, data, lists=None):
    put(root / "labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\n")
    for _, name, objects in each(data):
        image(root / f"JPEGImages/{name}.jpg")
        put(root / f"Annotations/{name}.xml", xml(name, objects, number=float))
    for split, part in (lists or dict(Train=data["train"], Validation=data["val"])).items():
        put(root / f"ImageSets/Main/{split}.txt", lines(part))


def voc_twin_folders(root, data):
    for split, name, objects in each(data):
        start = dict(train="", val="Validation_")[split]
        image(root / f"{start}IMAGES/{name}.jpg")
        put(root / f"{start}Annotations/{name}.xml", xml("old name", objects))


def voc_split_labels(root, data):
    for split, name, objects in each(data):
        image(root / f"images/{name}.jpg")
        put(root / f"annotations/{split}/{name}.xml", xml(name, objects))


def yolo_ultralytics(root, data, polygons=False):
    put(
        root / "pets.yaml",
        f"path: ../datasets/pets\ntrain: images/a\nval: [images/b]\n{names_yaml()}",
    )
    for split, name, objects in each(data):
        folder = dict(train="a", val="b")[split]
        image(root / f"images/{folder}/{name}.jpg")
        if objects:
            put(root / f"labels/{folder}/{name}.txt", rows(objects, polygons=polygons))


def yolo_roboflow(root, data):
    places = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    put(root / "data.yaml", f"{places}nc: 3\nnames: {CLASSES}\n")
    put(root / "README.dataset.txt", "# pets\n")
    for split, name, objects in each(data):
        folder = root / dict(train="train", val="valid")[split]
        image(folder / f"images/{name}.jpg")
        put(folder / f"labels/{name}.txt", rows(objects).strip())


def yolo_yaml_above(root, data):
    yolo_roboflow(root, data)
    (root / "data.yaml").unlink()
    places = f"train: D:\\sets\\{root.name}\\train\nval: /home/me/{root.name}/valid\n"
    put(root.parent / "data.yaml", places + names_yaml())


def yolo_darknet(root, data):
    """As Roboflow writes it, and as labelImg may: each folder has its own order of the classes."""
    for split, name, objects in each(data):
        classes = CLASSES if split == "train" else CLASSES[::-1]
        put(root / split / "_darknet.labels", lines(classes))
        image(root / f"{split}/{name}.jpg")
        put(root / f"{split}/{name}.txt", rows(objects, classes))


def yolo_cvat(root, data):
    put(root / "obj.names", lines(CLASSES))
    put(root / "obj.data", "classes = 3\nnames = data/obj.names\n")
    for split, name, objects in each(data):
        image(root / f"obj_data/{name}.jpg")
        put(root / f"obj_data/{name}.txt", rows(objects))
        listed = lines(f"data/obj_data/{name}.jpg" for name in data[split])
        put(root / f"{dict(train='train', val='valid')[split]}.txt", listed)


def yolo_cvat_ultralytics(root, data):
    put(
        root / "data.yaml", f"path: .\nTrain: Train.txt\nValidation: Validation.txt\n{names_yaml()}"
    )
    for split, name, objects in each(data):
        subset = dict(train="Train", val="Validation")[split]
        image(root / f"images/{subset}/{name}.jpg")
        put(root / f"labels/{subset}/{name}.txt", rows(objects))
        put(root / f"{subset}.txt", lines(f"data/images/{subset}/{n}.jpg" for n in data[split]))


def coco_label_studio(root, data):
    for name in joined(data):
        image(root / f"images/{name}.jpg")
    put(root / "result.json", coco(joined(data), "images/"))


def voc_flat(root, data, images="", labels=""):
    for name, objects in joined(data).items():
        image(root / images / f"{name}.jpg")
        put(root / labels / f"{name}.xml", xml(name, objects))


def yolo_flat(root, data, images="", labels=""):
    put(root / "classes.txt", lines(CLASSES))
    for name, objects in joined(data).items():
        image(root / images / f"{name}.jpg")
        put(root / labels / f"{name}.txt", rows(objects))


def yolo_val_is_train(root, data):
    yolo_flat(root, data, "images/train", "labels/train")
    put(root / "data.yaml", f"train: images/train\nval: images/train\n{names_yaml()}")


SPLIT = {
    write.__name__: write
    for write in (
        coco_own,
        voc_own,
        voc_roboflow,
        voc_cvat,
        voc_twin_folders,
        voc_split_labels,
        yolo_ultralytics,
        yolo_roboflow,
        yolo_yaml_above,
        yolo_darknet,
        yolo_cvat,
        yolo_cvat_ultralytics,
    )
} | dict(yolo_polygons=lambda root, data: yolo_ultralytics(root, data, polygons=True))
UNSPLIT = dict(
    coco_label_studio=coco_label_studio,
    voc_labelimg=voc_flat,
    voc_label_studio=lambda root, data: voc_flat(root, data, "images", "Annotations"),
    voc_cvat_task=lambda root, data: voc_cvat(root, data, dict(default=joined(data))),
    voc_other_folders=lambda root, data: voc_flat(root, data, "day 1", "drawn"),
    yolo_labelimg=yolo_flat,
    yolo_label_studio=lambda root, data: yolo_flat(root, data, "images", "labels"),
    yolo_val_is_train=yolo_val_is_train,
)

"""Features, classes and objects, from JPEG files of 640 by 480 pixels.

YOLOv8n is measured only if YOLO_WEIGHTS names a yolov8n.pt, with Ultralytics' dynamic export of it
beside it. Neither that model nor that package belongs to any of our environments.
"""

import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
from sklearn.datasets import load_sample_images

from benchmarks.tasks.case import Case, largest_difference
from onnxtransform import Objects, OnnxTransformer

DINOV2, RESNET, DETR = "facebook/dinov2-small", "timm/resnet18.a1_in1k", "facebook/detr-resnet-50"
_YOLO = os.environ.get("YOLO_WEIGHTS")
_SIZE = 640, 480
_THRESHOLD = 0.05  # these photos have few objects, and the comparison needs some
_SIDES = "xmin", "ymin", "xmax", "ymax"


def _photos(rows):
    """Each is another part of one of scikit-learn's two sample photos."""
    random, wholes, files = np.random.default_rng(0), load_sample_images().images, []
    for row in range(rows):
        left, top = random.integers(0, (160, 67))
        part = PIL.Image.fromarray(wholes[row % 2][top : top + 360, left : left + 480])
        part.resize(_SIZE).save(file := io.BytesIO(), "JPEG", quality=90)
        files.append(file.getvalue())
    return pd.DataFrame({"photo": files})


def _opened(table):
    return [PIL.Image.open(io.BytesIO(each)) for each in table.photo]


def _pipeline(task, name, **options):
    def load():
        import transformers

        pipeline = transformers.pipeline(task, name, device="cpu")
        if name != RESNET:  # the other backend resizes to slightly different pixels
            pipeline.image_processor = transformers.AutoImageProcessor.from_pretrained(
                name, backend="pil"
            )
        return lambda table, size: pipeline(_opened(table), batch_size=size, **options)

    return load


def _ultralytics():
    import cv2
    from ultralytics import YOLO

    model = YOLO(_YOLO)

    def objects(result):
        found = result.boxes.data.tolist()
        return [
            {
                "label": result.names[int(kind)],
                "score": score,
                "box": dict(zip(_SIDES, box, strict=True)),
            }
            for *box, score, kind in found
        ]

    def run(table, size):
        answers = []
        for start in range(0, len(table), size):
            files = (np.frombuffer(each, np.uint8) for each in table.photo[start : start + size])
            pictures = [cv2.imdecode(each, cv2.IMREAD_COLOR) for each in files]
            answers += map(objects, model(pictures, conf=_THRESHOLD, device="cpu", verbose=False))
        return answers

    return run


def _classes_differ(ours, theirs):
    assert list(ours.label) == [each[0]["label"] for each in theirs]
    return largest_difference(ours.iloc[:, 1:].max(axis=1), [each[0]["score"] for each in theirs])


def _objects_differ(pixels):
    """transformers' pipeline cuts the fraction off a box's corners, so it needs a whole pixel."""

    def difference(ours, theirs):
        labels = [
            [[each["label"] for each in row] for row in own] for own in (ours.objects, theirs)
        ]
        assert labels[0] == labels[1]
        assert any(labels[0])
        ours, theirs = ([each for row in own for each in row] for own in (ours.objects, theirs))
        boxes = [[each[side] for side in _SIDES] for each in ours]
        assert largest_difference(boxes, [[*each["box"].values()] for each in theirs]) < pixels
        return largest_difference(*([each["score"] for each in own] for own in (ours, theirs)))

    return difference


CASES = [
    Case(
        name="image features, DINOv2",
        table=_photos,
        rows=48,
        ours=OnnxTransformer(f"hf://{DINOV2}"),
        source=_pipeline("image-feature-extraction", DINOV2, pool=True),
        difference=largest_difference,
        batch_sizes=(1, 4, 16),
    ),
    Case(
        name="image classes, ResNet-18",
        table=_photos,
        rows=128,
        ours=OnnxTransformer(f"hf://{RESNET}"),
        source=_pipeline("image-classification", RESNET),
        difference=_classes_differ,
        batch_sizes=(1, 4, 16),
    ),
    Case(
        name="objects, DETR",
        table=_photos,
        rows=4,
        quick_rows=2,
        ours=OnnxTransformer(f"hf://{DETR}", outputs=Objects(threshold=_THRESHOLD)),
        source=_pipeline("object-detection", DETR, threshold=_THRESHOLD),
        difference=_objects_differ(1.01),
        batch_sizes=(1, 2),
        limit_mib=None,
    ),
]
if _YOLO:
    CASES.append(
        Case(
            name="objects, YOLOv8n",
            table=_photos,
            rows=64,
            ours=OnnxTransformer(
                Path(_YOLO).with_suffix(".onnx"), outputs=Objects(threshold=_THRESHOLD)
            ),
            source=_ultralytics,
            difference=_objects_differ(0.01),
            batch_sizes=(1, 4, 16),
        )
    )

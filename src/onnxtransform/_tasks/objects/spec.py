"""The entry of ``outputs`` that asks for a detector's objects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnxtransform._core.public import public
from onnxtransform._tasks.task_output import TaskOutput

NAME = "objects"
"""The name of the task, and of its column unless ``outputs`` is a dict."""


@public
@dataclass(frozen=True, repr=False, kw_only=True)
class Objects(TaskOutput):
    """Return the objects that a detector finds in each picture, as ``outputs``.

    A cell is a list of ``{label, score, xmin, ymin, xmax, ymax}``, in the pixels of the upright
    picture. The model is a detector of transformers or of Ultralytics, and by name this is its
    default. See :ref:`Detection <vision#detection>`.

    Parameters
    ----------
    threshold : float, default=None
        An object's score must be above this. By default it is 0.5 for transformers' detectors,
        and 0.25 for Ultralytics'.
    overlap : float, default=None
        Of two boxes of one class whose intersection over union is above this, the one with the
        lower score is dropped. By default it is 0.7 for a head like YOLOv8's, and other detectors
        drop none.
    labels : list of str or dict, default=None
        The names of all the model's classes, in order or by number. By default they are the
        model's own, or the numbers as text if its files have none.

    See Also
    --------
    Image : Feed a column of images as pixels.
    Output : Return a tensor as it is.

    Examples
    --------
    This stand-in for an export of Ultralytics sees one cat, in the middle of its 32 by 32 pixels.

    >>> import PIL.Image
    >>> import pandas as pd
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import Objects, OnnxTransformer
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21],
    ...      metadata_props: ["author": "Ultralytics", "task": "detect", "names": "{0: 'cat'}"]>
    ...     g (float[1, 3, 32, 32] images) => (float[1, 5, 1] output0)
    ...     <float[1, 5, 1] cat = {16, 16, 8, 4, 0.75}> {
    ...         lowest = ReduceMin <keepdims = 0> (images)
    ...         output0 = Add(cat, lowest)
    ...     }
    ... ''')
    >>> photos = pd.DataFrame({"photo": [PIL.Image.new("RGB", (320, 160))]})
    >>> step = OnnxTransformer(model, outputs=Objects(threshold=0.5))
    >>> step.fit_transform(photos).objects[0][0]
    {'label': 'cat', 'score': 0.75, 'xmin': 120.0, 'ymin': 60.0, 'xmax': 200.0, 'ymax': 100.0}
    """

    threshold: float | None = None
    overlap: float | None = None
    labels: Sequence[str] | Mapping[int, str] | None = None

    task_name, is_one_column = NAME, True

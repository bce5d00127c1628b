"""Draw DETR's objects in scikit-image's photo of a coffee cup, for docs/by-name.md.

Run `python -m benchmarks.objects_picture`, with scikit-image and the extra `convert`. The photo is
by Rachel Michetti, and is in the public domain (CC0).
"""

from pathlib import Path

import pandas as pd
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
import skimage.data

from onnxtransform import OnnxTransformer

COLOURS = "#ffd54f", "#4dd0e1", "#aed581", "#f48fb1", "#ffffff"


def main():
    photo = PIL.Image.fromarray(skimage.data.coffee())
    detector = OnnxTransformer("hf://facebook/detr-resnet-50")
    (objects,) = detector.fit_transform(pd.DataFrame({"photo": [photo]})).objects
    draw, font = PIL.ImageDraw.Draw(photo), PIL.ImageFont.load_default(18)
    for number, each in enumerate(objects):
        colour, text = COLOURS[number % len(COLOURS)], f"{each['label']} {each['score']:.2f}"
        corner = max(each["xmin"], 0), max(each["ymin"], 0)
        draw.rectangle([corner, (each["xmax"], each["ymax"])], outline=colour, width=3)
        draw.rectangle([corner, (corner[0] + font.getlength(text) + 10, corner[1] + 24)], colour)
        draw.text((corner[0] + 5, corner[1] + 1), text, "black", font)
    photo.save(Path(__file__).parent.parent / "docs" / "objects.jpg", quality=80, optimize=True)


if __name__ == "__main__":
    main()

"""``python -m onnxtransform``."""

from onnxtransform._cli.entry import start

raise SystemExit(start())

"""``python -m onnxtransform``."""

from onnxtransform._cli.main import main

raise SystemExit(main())

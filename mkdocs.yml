site_name: onnxtransform
site_dir: build/site
hooks: [docs/examples_hook.py]
exclude_docs: |
  examples_hook.py
  __pycache__/
theme: readthedocs
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - installation.md
  - Tutorials:
      - embed-text.md
      - classify-images.md
      - large-files.md
      - faster-pipeline.md
  - Tables:
      - columns.md
      - rows.md
      - scale-out.md
      - command-line.md
  - Models:
      - by-name.md
      - text-and-images.md
      - transformers.md
      - trees.md
      - export.md
      - onnxstream.md
  - Running:
      - pipelines.md
      - cache.md
      - streaming.md
      - runtime.md
      - faults.md
  - Reference:
      - api.md
      - architecture.md
      - benchmarks.md

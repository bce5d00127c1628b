site_name: onnxtransform
site_dir: build/site
hooks: [docs/api_hook.py, docs/examples_hook.py]
exclude_docs: |
  *_hook.py
  __pycache__/
theme:
  name: material
  font: false # the site loads nothing from other hosts
  features: [content.code.copy, navigation.sections, navigation.top, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
plugins:
  - search:
      separator: '[\s\-.,:=()"`]+' # so that a name is found inside a call
markdown_extensions:
  - attr_list
  - def_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - installation.md
  - Tutorials:
      - faster-pipeline.md
      - serve.md
      - embed-text.md
      - classify-images.md
      - transcribe-recordings.md
      - review-columns.md
      - large-files.md
  - Pipelines:
      - accelerate.md
      - export.md
      - feature-code.md
      - other-libraries.md
      - boosters.md
      - contributions.md
  - Tables:
      - columns.md
      - rows.md
      - windows.md
      - scale-out.md
      - command-line.md
  - Models:
      - by-name.md
      - convert.md
      - zero-shot.md
      - generation.md
      - prompts.md
      - fields.md
      - text-and-images.md
      - vision.md
      - audio.md
      - transformers.md
      - trees.md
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

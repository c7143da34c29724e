site_name: singa_like
docs_dir: ../../docs
site_dir: ../../build/docs
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
nav:
  - README.md
  - Tutorial: tutorial.md
  - Guides:
      - graph-mode.md
      - inspecting.md
      - data.md
      - training.md
      - checkpoints.md
      - kfac.md
      - onnx.md
      - distributed.md
      - model-parallel.md
      - gpu.md
      - deployment.md
  - Reference:
      - api.md
      - from-singa.md
      - performance.md
      - architecture.md

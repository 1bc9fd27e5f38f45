site_name: bailscope
site_dir: build/site
use_directory_urls: false
strict: true
theme:
  name: readthedocs
  highlightjs: false
extra_css: [site.css]
hooks: [docs/site_hooks.py]
exclude_docs: |
  site_hooks.py
  __pycache__/
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            heading_level: 2
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Start here:
      - index.md
      - tutorial.md
      - glossary.md
  - The study:
      - study.md
      - report.md
      - results.md
  - Other jobs:
      - directions.md
      - patching.md
      - evals.md
      - protocols.md
      - judges.md
      - sweeps.md
      - checkpoints.md
      - disagreements.md
      - scan.md
      - methods.md
  - Your own work:
      - scripting.md
      - your-own.md
      - exchange.md
      - models.md
      - scale.md
  - Reference:
      - statistics.md
      - paired-effects.md
      - files.md
      - data.md
      - validation.md
      - performance.md
      - architecture.md
      - files/CHANGELOG.md

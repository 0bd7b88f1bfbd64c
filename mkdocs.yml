site_name: uqbench
site_description: When should a vision model be trusted, and which method tells you best?
strict: true
# Plain .html links work from a folder, and keep results.md apart from results/index.md.
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # No request to a font service.
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.sections]
extra_css: [reference/style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

hooks: [docs/reference/generate.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_if_no_docstring: true
            separate_signature: true
            show_signature_annotations: true
            signature_crossrefs: true
            members_order: source
            inherited_members: true
            filters: ["!^_", "!^model_config$"]
            show_labels: false

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/method-author.md
      - tutorials/engineer.md
      - tutorials/miss-rate.md
      - tutorials/maintainer.md
  - Your work:
      - predictions.md
      - own-models.md
      - own-data.md
      - conventions.md
      - gate.md
      - sets.md
  - Benchmarks:
      - configuration.md
      - methods.md
      - epistemic.md
      - report.md
      - leaderboards.md
      - submissions.md
      - matrices.md
      - suites.md
      - results.md
      - semi-supervised.md
  - Other tasks:
      - Overview: tasks.md
      - multi-label.md
      - regression.md
      - segmentation.md
      - detection.md
  - Extending:
      - plugins.md
      - gate-methods.md
      - outputs.md
  - Results:
      - results/index.md
      - results/reference.md
      - results/classification.md
      - results/metaerr.md
      - results/semi-supervised.md
      - Other tasks: results/other-tasks.md
      - results/guarantees.md
      - Prediction sets: results/sets.md
      - results/speed.md
  - Reference:
      - glossary.md
      - reference/cli.md
      - reference/api.md
  - Contributing:
      - architecture.md
      - development.md

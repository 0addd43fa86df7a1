site_name: keras_capsnet
site_description: Capsule networks for Keras 3
use_directory_urls: false  # So that the pages also open straight from the disk.

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
  - Guides:
      - guides/data.md
      - guides/photos.md
      - guides/signals.md
      - guides/text.md
      - guides/segmentation.md
      - guides/python.md
      - guides/own-network.md
      - guides/compare.md
      - guides/runs.md
      - guides/deploy.md
      - guides/capsnet-keras.md
      - examples.md
  - Explain:
      - explain/capsules.md
      - explain/pitfalls.md
  - Reference:
      - reference/api.md
      - reference/commands.md
      - reference/presets.md
      - reference/formats.md
      - reference/results.md
  - Project:
      - contributing.md
      - changelog.md

theme:
  name: material
  font: false  # Web fonts would come from another host.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 4}

hooks: [scripts/docs_hooks.py]
watch: [CHANGELOG.md, CONTRIBUTING.md, README.md, examples]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [scripts/docs_docstrings.py]
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

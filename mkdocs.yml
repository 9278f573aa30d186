# `make docs` builds this into site/. scripts/site_hooks.py adds the README as the home page, the
# other pages from the root, and the reference.
site_name: nonan
site_description: Arithmetic, statistics and gradients that survive zeros, infinities and NaN
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
hooks: [scripts/site_hooks.py]
plugins:
  # A dot separates words, so that `softmax` finds `nonan.softmax`.
  - search: { separator: '[\s\-.,()=]+' }
extra_css: [site.css]

theme:
  name: material
  font: false
  features: [navigation.prune, navigation.tabs, navigation.footer]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - def_list
  - tables
  - toc: { permalink: true }
  - pymdownx.highlight
  - pymdownx.superfences

nav:
  - Start:
      - Overview: index.md
      - Is nonan the tool?: scope.md
      - Tutorials:
          - tutorials/metric.md
          - tutorials/gaps.md
          - tutorials/gradient.md
      - recipes.md
      - migrating.md
      - CHANGELOG.md
  - Guide:
      - Arithmetic:
          - functions.md
          - fusion.md
          - ecosystem.md
      - Statistics:
          - statistics.md
          - groups.md
          - products.md
      - Gradients:
          - protect.md
          - protect-jax.md
          - gradients.md
          - training.md
      - Hardware:
          - gpu.md
          - platforms.md
  - Measurements:
      - performance.md
      - accuracy.md
  - Development:
      - CONTRIBUTING.md
      - architecture.md
      - gpu-internals.md

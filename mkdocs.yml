# `make docs` builds the manual in site/. tools/manual.py adds the front pages, the API reference and the menu.
site_name: Coldpress
use_directory_urls: false  # so that it can be read from a folder
hooks: [tools/manual.py]
theme:
  name: material
  font: false
  features: [navigation.tabs, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # GitHub's anchors
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

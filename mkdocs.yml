site_name: rlsched
site_dir: build/site
strict: true
use_directory_urls: false  # so that the site also opens from a folder
theme:
  name: mkdocs
  highlightjs: false  # It would be loaded from another site.
  navigation_depth: 3
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - Guides: [sweeps.md, slow-jobs.md, cluster.md, install.md, distributed.md, gpus.md, python.md]
  - Concepts: [placement.md, prediction.md]
  - Reference: reference.md
  - Results: results.md

site_name: stepcalc
site_description: Exact step counts, events, learning rates and resume offsets of training runs.
strict: true
use_directory_urls: false  # so that the built site also opens from disk

theme:
  name: material
  font: false  # no request to a font server
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

exclude_docs: _constructors.py
watch: [stepcalc]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
            docstring_section_style: list
            extensions: [docs/_constructors.py]
            filters: public
            inherited_members: true
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true

nav:
  - Quick start: index.md
  - Check a run:
      - guides/preflight.md
      - guides/command-line.md
      - guides/config-files.md
      - guides/commands-and-scripts.md
      - guides/checks.md
      - guides/check-a-scheduler.md
  - Plan a run:
      - guides/describe-a-run.md
      - guides/events.md
      - guides/learning-rates.md
      - guides/resuming.md
      - guides/cluster.md
      - guides/solve.md
      - guides/plots.md
  - Train from a plan:
      - guides/torch.md
      - guides/device-calls.md
      - guides/poptorch.md
      - guides/test-your-loop.md
  - Recipes:
      - guides/pretraining.md
      - guides/check-in-ci.md
      - guides/plain-loop.md
      - guides/optax.md
      - guides/compare-plans.md
  - Frameworks:
      - frameworks/transformers.md
      - frameworks/trl.md
      - frameworks/axolotl.md
      - frameworks/deepspeed.md
      - frameworks/lightning.md
      - frameworks/accelerate.md
      - frameworks/megatron.md
      - frameworks/torchtitan.md
      - frameworks/keras.md
      - frameworks/graphcore.md
  - Pitfalls:
      - Several optimizers: pitfalls/several-optimizers.md
      - pitfalls/swa.md
      - pitfalls/logged-steps.md
  - Reference:
      - reference/glossary.md
      - reference/limits.md
      - reference/stored-format.md
      - API:
          - reference/api/index.md
          - stepcalc: reference/api/stepcalc.md
          - lr: reference/api/lr.md
          - solve: reference/api/solve.md
          - frameworks.transformers: reference/api/transformers.md
          - frameworks.lightning: reference/api/lightning.md
          - frameworks.accelerate: reference/api/accelerate.md
          - frameworks.trl: reference/api/trl.md
          - frameworks.axolotl: reference/api/axolotl.md
          - frameworks.deepspeed: reference/api/deepspeed.md
          - frameworks.megatron: reference/api/megatron.md
          - frameworks.torchtitan: reference/api/torchtitan.md
          - frameworks.keras: reference/api/keras.md
          - frameworks.graphcore: reference/api/graphcore.md
          - frameworks.kit: reference/api/kit.md
          - files.configs: reference/api/configs.md
          - adapters.lightning: reference/api/preflight-lightning.md
          - adapters.transformers: reference/api/preflight-transformers.md
          - adapters.torch: reference/api/torch.md
          - adapters.poptorch: reference/api/poptorch.md
          - testing: reference/api/testing.md
  - upgrading.md
  - Development:
      - development/contributing.md
      - development/architecture.md
      - development/add-a-framework.md
      - development/evidence.md

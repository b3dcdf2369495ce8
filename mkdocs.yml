site_name: invase-service
site_description: Instance-wise explanations behind an HTTP call
strict: true

theme:
  name: material
  font: false  # The site fetches nothing, so that it works on a closed network.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [service, training]
          options:
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_", "!^model_config$"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How-to guides:
      - how-to/train.md
      - how-to/explain-files.md
      - how-to/user-model.md
      - how-to/shap.md
      - how-to/counterfactuals.md
      - how-to/text.md
      - how-to/images.md
      - how-to/wording.md
      - how-to/reason-codes.md
      - how-to/python.md
      - how-to/segments.md
      - how-to/plots.md
      - how-to/explorer.md
      - how-to/auditing.md
      - how-to/releasing.md
      - how-to/deploy.md
      - how-to/object-stores.md
      - how-to/monitoring.md
  - Reference:
      - reference/http.md
      - reference/python.md
      - reference/tables.md
      - reference/server.md
      - reference/bundle.md
      - reference/hyperparameters.md
      - reference/benchmarks.md
  - Explanation:
      - explanation/reasons.md
      - explanation/algorithm.md
      - explanation/text-and-images.md
      - explanation/audit.md
      - explanation/splits.md
      - explanation/architecture.md

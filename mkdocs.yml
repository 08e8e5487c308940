site_name: fastlogreg
site_description: Logistic regression that reaches the optimum, with no solver to choose

theme:
  name: material
  font: false # so that the site works offline
  features: [content.code.copy, navigation.sections, navigation.footer]

nav:
  - Home: index.md
  - Start:
      - Install: install.md
      - Learn: learn.md
      - From scikit-learn: scikit-learn.md
  - Use:
      - Data: data.md
      - Formulas: formulas.md
      - Regularisation: regularisation.md
      - Learned curves: curves.md
      - Inference: inference.md
      - A worked analysis: analysis.md
      - Fixed effects: fixed-effects.md
      - Ordered outcomes: ordinal.md
      - Matched groups: conditional.md
      - Counts and soft labels: soft-labels.md
      - Many models in one call: many-models.md
      - Plots: plots.md
      - Large data: large-data.md
      - Deploy: deploy.md
  - Reference:
      - API: api.md
      - Performance: performance.md
      - Architecture: architecture.md

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false # importing a kernel that this CPU lacks would crash the build
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

project:
  output-dir: _docs

website:
  title: "tsfast"
  site-url: "/"
  description: "Surrogates, fitted models, observers and world models from one set of equations"
  repo-branch: main
  repo-url: ""

format-links:
  - html
  - format: commonmark
    text: Markdown

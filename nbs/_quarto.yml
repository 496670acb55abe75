project:
  type: website

filters: [site.lua]

format:
  html:
    theme: [cosmo, styles.scss]
    toc: true
    html-math-method: mathml
    code-overflow: wrap
    grid:
      body-width: 950px
      margin-width: 200px

website:
  search: true
  navbar:
    background: primary
  sidebar:
    style: floating
    collapse-level: 1

metadata-files: [nbdev.yml, sidebar.yml]

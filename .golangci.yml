version: "2"

run:
  tests: true
  build-tags: [release]

linters:
  default: standard
  enable:
    - bodyclose
    - errorlint
    - gocritic
    - lll
    - misspell
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    lll:
      line-length: 140
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/capiguard/capiguard

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

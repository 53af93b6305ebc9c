# The hooks use the tools of the active environment, so they have the same versions as CI: pip install -e '.[dev]'
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: unsupported
        types_or: [python, pyi, jupyter]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: unsupported
        types_or: [python, pyi, jupyter]
      - id: mypy
        name: mypy
        entry: mypy
        language: unsupported
        files: ^tfwatchtime.*\.pyi?$
        pass_filenames: false
      - id: import-linter
        name: import rules
        entry: lint-imports
        language: unsupported
        files: ^(tfwatchtime.*\.py|pyproject\.toml)$
        pass_filenames: false

# The checks of `make lint`, with the tools in .venv. `make hooks` installs them.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check .
        language: unsupported
        pass_filenames: false
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --check .
        language: unsupported
        pass_filenames: false
      - id: lint-imports
        name: import-linter
        entry: .venv/bin/lint-imports --no-logo
        language: unsupported
        pass_filenames: false
        files: \.(py|toml)$
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: unsupported
        pass_filenames: false
        files: \.(py|toml)$

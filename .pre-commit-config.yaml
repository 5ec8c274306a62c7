# The tools come from .venv, so that a commit is checked by the versions that `make lint` uses.
repos:
  - repo: local
    hooks:
      - {id: ruff, name: ruff, entry: .venv/bin/ruff check --fix, language: system, types: [python]}
      - {id: format, name: format, entry: .venv/bin/ruff format, language: system, types: [python]}
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^acshift_mm/
        pass_filenames: false

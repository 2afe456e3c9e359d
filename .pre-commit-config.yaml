# The tools come from .venv, so the hooks and `make lint` always agree.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format
        language: system
        types: [python]
      - id: snakefmt
        name: snakefmt
        entry: .venv/bin/snakefmt
        language: system
        files: ^Snakefile$|\.smk$
      - id: config-reference
        name: config reference and schema
        entry: .venv/bin/python -m fugaku_llm.config.reference
        language: system
        files: ^fugaku_llm/config/|^config/config\.yaml$
        pass_filenames: false

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

collect_ignore = ["own_venv"]  # `make test-libraries` runs these


@pytest.fixture
def load_example(tmp_path, monkeypatch):
    """Return a function that loads a file of examples/ by name, in an empty directory."""
    monkeypatch.chdir(tmp_path)
    directory = Path(__file__).parents[2] / "examples"
    return lambda name: SimpleNamespace(**runpy.run_path(str(directory / f"{name}.py")))

"""The benchmarks are not run here, but they must keep up with each other and with the package."""

import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent.parent / "benchmarks"
FOR_OTHER_ENVIRONMENTS = {"neighbor_sampling"}


@pytest.mark.parametrize(
    "name", sorted({path.stem for path in FOLDER.glob("*.py")} - FOR_OTHER_ENVIRONMENTS)
)
def test_a_benchmark_finds_all_that_it_imports(name, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    assert runpy.run_path(str(FOLDER / f"{name}.py"))["__doc__"]

import json
from pathlib import Path


def test_the_top_package_leaves_the_scripts_in_venv_commonjs():
    """Its `type` would hold for JupyterLab's yarn.js too, which `make demo` runs."""
    assert "type" not in json.loads((Path(__file__).parents[1] / "package.json").read_text())

"""Print pip constraints that hold each dependency at its lower bound in pyproject.toml."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
requirements = project["dependencies"]
for extra, listed in project["optional-dependencies"].items():
    if extra != "dev":
        requirements += listed

for requirement in requirements:
    if requirement.startswith(f"{project['name']}["):
        continue
    bound = re.match(r"([\w.-]+)>=([\w.]+)", requirement)
    if not bound:
        sys.exit(f"pyproject.toml: write {requirement!r} as NAME>=VERSION, so that it is tested.")
    print(f"{bound[1]}=={bound[2]}")

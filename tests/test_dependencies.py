import tomllib
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parents[1]


def versions(lines, operator):
    requirements = [Requirement(line) for line in lines if not line.startswith("#")]
    return {
        (requirement.name, Version(bound.version))
        for requirement in requirements
        for bound in requirement.specifier
        if bound.operator == operator
    }


def test_every_lower_bound_is_the_version_that_ci_tests():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    declared = chain(project["dependencies"], *project["optional-dependencies"].values())
    assert versions(declared, ">=") == versions((ROOT / "constraints-oldest.txt").read_text().splitlines(), "==")

import re
import tomllib
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_minimum_versions_equal_the_locked_versions_that_tests_run_on():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    locked = dict(re.findall(r"^([\w-]+)==(\S+)", (ROOT / "requirements.lock").read_text(), re.M))
    requirements = chain(project["dependencies"], *project["optional-dependencies"].values())
    for requirement in requirements:
        name, minimum = re.fullmatch(r"([\w-]+)(?:\[.*\])?>=(\S+)", requirement).groups()
        assert minimum == locked[name], name

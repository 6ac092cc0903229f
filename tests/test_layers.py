"""Imports point one way, as docs/code.md says."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import nuwa_lip_diffusers

ROOT = Path(nuwa_lip_diffusers.__file__).parent
LAYERS = [
    ["cli"],
    ["app"],
    ["training", "evaluation"],
    ["data", "selection"],
    ["pipeline"],
    ["hub", "compositing", "sampling"],
    ["photos", "models"],
    ["files"],
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imported_parts(path):
    package = ".".join(path.parent.relative_to(ROOT.parent).parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}".split(".")[1] for alias in node.names)


def test_no_package_imports_one_above_or_beside_it():
    entry_points = {ROOT / "__init__.py", ROOT / "app/__main__.py"}
    upward = [
        (str(path.relative_to(ROOT)), other)
        for path in set(ROOT.rglob("*.py")) - entry_points
        for own in [path.relative_to(ROOT).parts[0].removesuffix(".py")]
        for other in imported_parts(path)
        if other in DEPTH and other != own and DEPTH[other] <= DEPTH[own]
    ]
    assert not upward

"""Reads the host's functions from its files, without importing them.

A function is named `package.module:Class.method`.
"""

import ast
import functools
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

_Function = ast.FunctionDef | ast.AsyncFunctionDef


class Sources:
    def __init__(self, folders: Sequence[Path] = ()) -> None:
        """A package that lies in one of `folders` is read there, and any other where installed."""
        self._folders = folders

    def has(self, name: str) -> bool:
        """Whether its module defines or imports it."""
        return bool(self._statements(name))

    def functions(self, name: str) -> list[ast.stmt]:
        """There are several for a property, or where the host defines one in each branch."""
        return [node for node in self._statements(name) if isinstance(node, _Function)]

    def fingerprint(self, name: str) -> str | None:
        """Of its syntax tree. None if it is gone."""
        trees = [_canonical(node) for node in self.functions(name)]
        return hashlib.sha256(ascii(trees).encode()).hexdigest()[:12] if trees else None

    def _statements(self, name: str) -> list[ast.stmt]:
        module, _, member = name.partition(":")
        path = self._file(module)
        return _by_name(path).get(member, []) if path else []

    def _file(self, module: str) -> Path | None:
        package, *parts = module.split(".")
        roots = [folder / package for folder in self._folders if (folder / package).is_dir()]
        if not roots:
            with suppress(ValueError):  # a module that something made up has no spec
                spec = find_spec(package)
                roots = [Path(spec.origin).parent] if spec and spec.origin else []
        stems = [root.joinpath(*parts) for root in roots[:1]]
        files = [path for stem in stems for path in (stem.with_suffix(".py"), stem / "__init__.py")]
        return next(filter(Path.is_file, files), None)


INSTALLED = Sources()


@functools.cache
def _by_name(path: Path) -> dict[str, list[ast.stmt]]:
    found: dict[str, list[ast.stmt]] = {}
    for name, node in _named(ast.parse(path.read_bytes()), prefix=""):
        found.setdefault(name, []).append(node)
    return found


def _named(scope: ast.AST, prefix: str) -> Iterator[tuple[str, ast.stmt]]:
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, _Function):
            yield prefix + node.name, node
        elif isinstance(node, ast.ImportFrom):
            yield from ((prefix + (each.asname or each.name), node) for each in node.names)
        elif isinstance(node, ast.ClassDef):
            yield from _named(node, f"{prefix}{node.name}.")
        elif isinstance(node, ast.If | ast.Try | ast.ExceptHandler):
            yield from _named(node, prefix)


def _canonical(node: object) -> object:
    """`ast.dump` would keep docstrings, and differs between versions of Python."""
    if isinstance(node, list):
        return [_canonical(each) for each in node if not _is_docstring(each)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # Python 3.12 adds empty parts
        parts = [part for part in node.values if getattr(part, "value", None) != ""]
        return "f", _canonical(parts)
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, own) for name, own in ast.iter_fields(node) if own not in (None, [])]
    return type(node).__name__, [(name, _canonical(own)) for name, own in fields]


def _is_docstring(node: object) -> bool:
    value = node.value if isinstance(node, ast.Expr) else None
    return isinstance(value, ast.Constant) and isinstance(value.value, str)

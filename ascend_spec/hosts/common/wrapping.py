"""Wraps the host's methods, and checks that each is still the one that its wrapper was written for.

A wrapper relies on the body of the function that it wraps, which a version number does not pin:
hosts are patched in place, and built from branches. So a module that wraps one declares

    WRITTEN_FOR = {"vllm.v1.core.sched.scheduler:Scheduler.update_from_output": "0a1b2c3d"}

with one fingerprint for each variant that it was read against, separated by spaces.
`python -m ascend_spec.hosts.common.wrapping MODULE:NAME` prints the installed host's.
"""

import ast
import functools
import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path


def around(owner: object, method: str, wrapper: Callable[..., object]) -> None:
    """Sends one object's calls of `method` to `wrapper(stock_method, *arguments)`."""
    setattr(owner, method, functools.partial(wrapper, getattr(owner, method)))


def changed_functions(written_for: Mapping[str, str]) -> Iterator[str]:
    for function, known in written_for.items():
        if fingerprint(function) not in known.split():
            yield function


def fingerprint(function: str) -> str | None:
    """Of the text of `module:Class.method`, which is read and not imported. None if it is gone."""
    module, _, name = function.partition(":")
    if (path := _source_file(module)) is None:
        return None
    text = _definitions(path).get(name)
    return text and hashlib.sha256(text.encode()).hexdigest()[:8]


def _source_file(module: str) -> Path | None:
    package, *parts = module.split(".")
    if (spec := find_spec(package)) is None or spec.origin is None:
        return None
    stem = Path(spec.origin).parent.joinpath(*parts)
    return next(filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py")), None)


@functools.cache
def _definitions(path: Path) -> dict[str, str]:
    """The text of each top-level function and of each method."""
    source = path.read_text(encoding="utf-8")
    lines, found = source.split("\n"), {}
    for top in ast.parse(source).body:
        prefix, members = (
            (f"{top.name}.", top.body) if isinstance(top, ast.ClassDef) else ("", [top])
        )
        for node in members:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                found[prefix + node.name] = "\n".join(lines[node.lineno - 1 : node.end_lineno])
    return found


if __name__ == "__main__":
    for function in sys.argv[1:]:
        print(f'"{function}": "{fingerprint(function)}",')

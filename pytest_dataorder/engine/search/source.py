"""Writes option values back as Python, for a marker that users paste."""

import ast
import inspect
from contextlib import suppress
from typing import Any


def source_of(value: Any) -> str:
    """A function is given by its name. A lambda is given by its source, or as "..." if that cannot be found."""
    if not callable(value):
        return repr(value)
    code = getattr(value, "__code__", None)
    if code is None or code.co_name != "<lambda>":
        return str(getattr(value, "__name__", None) or value)
    with suppress(OSError, SyntaxError):
        lines, _ = inspect.findsource(value)
        lambdas = [node for node in ast.walk(ast.parse("".join(lines))) if isinstance(node, ast.Lambda)]
        on_its_line = [node for node in lambdas if node.lineno == code.co_firstlineno]
        alike = [node for node in on_its_line if len(node.args.args) == code.co_argcount]
        if len(alike) == 1:
            return ast.unparse(alike[0])
    return "..."

"""Writes option values back as Python, for a marker that users paste."""

import ast
import inspect
from contextlib import suppress
from typing import Any


def source_of(value: Any) -> str:
    if not callable(value):
        return repr(value)
    if (code := getattr(value, "__code__", None)) is None or code.co_name != "<lambda>":
        return str(getattr(value, "__name__", None) or value)
    with suppress(OSError, SyntaxError):
        module = ast.parse("".join(inspect.findsource(value)[0]))
        found = [
            node
            for node in ast.walk(module)
            if isinstance(node, ast.Lambda)
            and node.lineno == code.co_firstlineno
            and len(node.args.args) == code.co_argcount
        ]
        if len(found) == 1:
            return ast.unparse(found[0])
    return "..."

"""Reads the code blocks of the manual, and applies its diffs."""

import re
import textwrap

from sessions import TESTS

ROOT = TESTS.parent


def blocks_in(text):
    """Returns the language and the text of each fenced block."""
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def blocks_of(page):
    return blocks_in((ROOT / page).read_text())


def patched(source, diff, *, backwards=False):
    """Returns the source with the diff applied, or None if it does not fit. A diff may leave out a common indent."""
    old_sign, new_sign = "+-" if backwards else "-+"
    for hunk in diff.split(" ...\n"):
        old, new = (
            "".join(line[1:] for line in hunk.splitlines(keepends=True) if line[0] in (" ", sign))
            for sign in (old_sign, new_sign)
        )
        indents = [" " * width for width in (0, 4, 8, 12) if f"\n{textwrap.indent(old, ' ' * width)}" in source]
        if not indents:
            return None
        source = source.replace(f"\n{textwrap.indent(old, indents[0])}", f"\n{textwrap.indent(new, indents[0])}", 1)
    return source

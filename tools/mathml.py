"""A Markdown extension that converts LaTeX to MathML, so that the site needs no math script.

It accepts two of GitHub's notations: `$x$` in a line, and a fenced block with the language `math`.
"""

import re
from typing import Any, override

from latex2mathml.converter import convert
from markdown import Extension, Markdown
from markdown.inlinepatterns import InlineProcessor

_INLINE_MATH = r"(?<![\\$\w])\$(?!\s)([^$]+?)(?<!\s)\$(?!\d)"
_PRIORITY = 189
"""After code spans (190), which may hold a dollar sign, and before backslash escapes (180)."""


class MathExtension(Extension):  # type: ignore[misc]  # Markdown is untyped
    """Registers the inline notation. `zensical.toml` registers `format_math_fence`."""

    @override
    def extendMarkdown(self, md: Markdown) -> None:
        md.inlinePatterns.register(_InlineMathProcessor(_INLINE_MATH, md), "mathml", _PRIORITY)


class _InlineMathProcessor(InlineProcessor):  # type: ignore[misc]
    @override
    def handleMatch(self, match: re.Match[str], data: str) -> tuple[str, int, int]:
        return self.md.htmlStash.store(convert(match[1])), match.start(), match.end()


def format_math_fence(source: str, *_arguments: Any, **_options: Any) -> str:
    """Return the LaTeX `source` as a MathML block. This is a SuperFences formatter."""
    return f'<p style="overflow: auto hidden">{convert(source, display="block")}</p>'

"""HTML for a notebook's output. All text is escaped, and images are embedded."""

import base64
import html
from collections.abc import Iterable, Sequence

from baselines.benchmark.tables import escape_control_characters


def format_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a table with the caption `title`, from `header` and `rows` as `print_table` takes."""

    def format_row(tag: str, cells: Sequence[object]) -> str:
        elements = (
            f'<{tag} style="text-align: {"right" if index else "left"}">{text}</{tag}>'
            for index, text in enumerate(map(_format_text, cells))
        )
        return f"<tr>{''.join(elements)}</tr>"

    body = "\n".join(format_row("td", row) for row in rows)
    return (
        f"<table>\n<caption>{_format_text(title)}</caption>\n"
        f"<thead>{format_row('th', header)}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"
    )


def format_paragraph(text: str) -> str:
    """Return `text` as a paragraph."""
    return f"<p>{_format_text(text)}</p>"


def format_image(content: bytes, media_type: str, description: str) -> str:
    """Return an image with the file `content` of `media_type`, and the alt text `description`."""
    source = f"data:{media_type};base64,{base64.b64encode(content).decode()}"
    return f'<img src="{source}" alt="{_format_text(description)}" style="max-width: 100%">'


def join_fragments(fragments: Iterable[str]) -> str:
    """Return `fragments` in one element, in which MathJax does not typeset dollar signs."""
    return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *fragments, "</div>"])


def _format_text(text: object) -> str:
    return html.escape(escape_control_characters(text))

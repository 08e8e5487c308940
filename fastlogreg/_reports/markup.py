"""Renders blocks of cells as aligned text, HTML, Markdown or LaTeX. Every cell is literal text."""

import html
import re
from typing import NamedTuple

_MARKDOWN_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "\\`*_[]|#{}"}
    # Entities, since not every dialect has a backslash escape for these.
    | {character: f"&#{ord(character)};" for character in "&<>$~^@"}
)
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # After \\, a bracket or an asterisk would be read as its argument.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\textquotedbl{}",
    }
)


class Block(NamedTuple):
    title: str
    rows: list[list[str]]  # the header first; each row begins with its name


def _join_lines(text: str) -> str:
    return " ".join(text.splitlines())


def _align_cells(rows: list[list[str]]) -> list[list[str]]:
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        [name.ljust(name_width), *map(str.rjust, row, widths, strict=True)] for name, *row in rows
    ]


def render_text(blocks: list[Block], notes: list[str]) -> str:
    lines = []
    for title, rows in blocks:
        rows = _align_cells([list(map(_join_lines, row)) for row in rows])
        lines += [title, *("  ".join(row).rstrip() for row in rows), ""]
    return "\n".join(lines + notes).rstrip("\n")


def render_html(blocks: list[Block], notes: list[str]) -> str:
    parts = []
    for title, cells in blocks:
        header, *rows = (list(map(html.escape, row)) for row in cells)
        parts += [f"<table><caption>{html.escape(title)}</caption><thead><tr>"]
        parts += [*(f"<th>{cell}</th>" for cell in header), "</tr></thead><tbody>"]
        for name, *row in rows:
            parts += [f"<tr><th>{name}</th>", *(f"<td>{cell}</td>" for cell in row), "</tr>"]
        parts += ["</tbody></table>"]
    footer = "<br>".join(map(html.escape, notes))
    # These classes keep a notebook from typesetting names that contain dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}<p>{footer}</p></div>'


def _escape_markdown(text: str) -> str:
    return _join_lines(text).translate(_MARKDOWN_ESCAPES)


def render_markdown(blocks: list[Block], notes: list[str]) -> str:
    paragraphs = []
    for title, cells in blocks:
        rule = [":--"] + ["--:"] * (len(cells[0]) - 1)
        header, *rows = (list(map(_escape_markdown, row)) for row in cells)
        header, rule, *rows = _align_cells([header, rule, *rows])
        rule = [cell.replace(" ", "-") for cell in rule]
        table = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
        paragraphs += [_escape_markdown(title), table]
    return "\n\n".join(paragraphs + list(map(_escape_markdown, notes))) + "\n"


def _escape_latex(text: str) -> str:
    # The empty group prevents the ligature of two hyphens.
    return re.sub("-(?=-)", "-{}", _join_lines(text).translate(_LATEX_ESCAPES))


def _format_latex_cell(text: str) -> str:
    return re.sub(r"(^|[( ])-(?=\d|inf)", r"\1$-$", _escape_latex(text))


def render_latex(blocks: list[Block], notes: list[str]) -> str:
    """Return one `tabular` with booktabs rules. The notes follow it as a paragraph."""
    width = max(len(block.rows[0]) for block in blocks)
    lines = [rf"\begin{{tabular}}{{l{'r' * (width - 1)}}}"]
    for index, (title, (header, *rows)) in enumerate(blocks):
        lines += [r"\midrule" if index else r"\toprule"]
        lines += [rf"\multicolumn{{{width}}}{{l}}{{{_escape_latex(title)}}} \\"]
        lines += [" & ".join(map(_escape_latex, header)) + r" \\", r"\midrule"]
        lines += [
            " & ".join([_escape_latex(name), *map(_format_latex_cell, row)]) + r" \\"
            for name, *row in rows
        ]
    lines += [r"\bottomrule", r"\end{tabular}"]
    lines += [rf"\par{{\footnotesize {_escape_latex(note)}\par}}" for note in notes]
    return "\n".join(lines) + "\n"

"""Pages in one file, without scripts.

A page is a template that extends `frame.html` and draws with the macros of `parts.html`. All of a chart's text is HTML,
placed in percent over lines that stretch, so that it keeps its size at any width.
"""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

import gemmscope
from gemmscope.analysis.kernel_names import short_name
from gemmscope.report import pasted
from gemmscope.report.text import printable


def _prose(text: str) -> Markup:
    """Mark up the commands that our sentences quote in backticks."""
    words, lines = pasted.respelt(printable(text))
    marked = re.sub(r"`((?:echo [^`]*)?gemmscope [^`]*)`", r"<code>\1</code>", str(escape(words)))
    return Markup(marked + "".join(f'<br><code class="pasted">{escape(line)}</code>' for line in lines))


_TEMPLATES = Environment(
    loader=PackageLoader(__name__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: printable(value) if type(value) is str else value,  # not markup, which is a kind of str
)
_TEMPLATES.filters["prose"] = _prose
_TEMPLATES.filters["short"] = short_name


def fill(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(version=gemmscope.__version__, **values) + "\n"

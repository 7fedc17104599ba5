"""Fill the page's template. Jinja escapes all text, and only the scripts named here may run."""

import base64
import hashlib
from collections.abc import Mapping
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from groksweep.analysis.report.blocks.document import Picture

_LONGEST_ESTIMATE = 36
"""The most characters in an estimate with its interval. A longer cell is text, and may wrap."""
_LEADING_CHARACTERS = 900
"""So many characters of findings fit beside the curves."""
_TERMS = {
    "censored": "A censored run had not had its event when its training ended. It still counts.",
    "typical": "“Typical” is the median over the seeds, each of which compares its own two runs.",
    "κ": "κ is the weights' condition number: the largest singular value over the smallest.",
}


def page(document: dict[str, Any], files: Mapping[str, bytes], data: dict[str, Any]) -> str:
    """`data` has the `runs` for the table, and any `views` of their curves."""
    scripts = list(map(_of_bokeh, ("bokeh", "bokeh-api"))) if data["views"] else []
    scripts.append(_own("page.js"))
    digests = (base64.b64encode(hashlib.sha256(one.encode()).digest()).decode() for one in scripts)
    findings, said = document["findings"], " ".join(document["findings"])
    lengths = (sum(map(len, findings[:count])) for count in range(1, len(findings) + 1))
    blocks = (block for section in document["sections"] for block in section["blocks"])
    pictures = {block["name"]: block for block in blocks if block["kind"] == "picture"}
    return _template("page.html").render(
        report=document,
        data=data,
        leading=max(2, sum(length <= _LEADING_CHARACTERS for length in lengths)),
        terms=[meaning for term, meaning in _TERMS.items() if term in said],
        images={name: base64.b64encode(files[f"figures/{name}.png"]).decode() for name in pictures},
        opening=next(iter(pictures.values()), None),
        diagram=pictures.get("phase_diagram") or pictures.get("factors"),
        text_columns=_text_columns,
        style=Markup(_own("page.css")),
        scripts=map(Markup, scripts),
        script_hashes=" ".join(f"'sha256-{digest}'" for digest in digests),
    )


def glance(document: dict[str, Any], picture: Picture | None) -> str:
    """The first screen without scripts, for a notebook."""
    image = picture and base64.b64encode(picture.png).decode()
    return _template("glance.html").render(report=document, picture=picture, image=image)


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(_own(name))


def _own(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _of_bokeh(script: str) -> str:
    """Found without importing it, which takes a second."""
    file = metadata.distribution("bokeh").locate_file(f"bokeh/server/static/js/{script}.min.js")
    return Path(str(file)).read_text(encoding="utf-8")


def _text_columns(rows: list[list[str]]) -> set[int]:
    return {
        column for row in rows for column, cell in enumerate(row) if len(cell) > _LONGEST_ESTIMATE
    }

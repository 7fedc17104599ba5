"""The manual's pages, and the commands and code on them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
API, REFERENCE = ROOT / "docs/api.md", ROOT / "docs/reference.md"
TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = [README, *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = sorted(ROOT.glob("docs/examples/*.py"))


def text(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text(page), re.S)


def block_commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def commands(page):
    """Those in blocks, and those within a sentence or a table."""
    prose = re.sub(r"```.*?```", "", text(page), flags=re.S)
    inline = re.findall(r"`((?:groksweep|make|python) [^`]*)`", prose)
    return block_commands(page) + [shlex.split(command) for command in inline]

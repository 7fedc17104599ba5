"""What a report consists of. Its words are plain text: the renderers do the escaping."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from groksweep.analysis.errors import Caveat
from groksweep.analysis.report.blocks.cells import Cell, Reference, typed
from groksweep.analysis.serializing import plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Notes:
    """What was left out, assumed or doubtful."""

    notes: Sequence[str | Caveat]


@dataclass(frozen=True)
class Table:
    """Each row has a cell per column: a str, a number, None, or a value from `cells`."""

    title: str
    header: Sequence[str | Reference]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""

    def __post_init__(self) -> None:
        # A generator would be spent after the first of the renderers.
        object.__setattr__(self, "header", list(self.header))
        object.__setattr__(self, "rows", [list(row) for row in self.rows])
        for place, row in enumerate(self.rows, start=1):
            if len(row) != len(self.header):
                raise ValueError(
                    f"Row {place} of the table {self.title!r} has {len(row)} cells, but its header "
                    f"has {len(self.header)}. Put None where a row has no value."
                )

    def shown(self) -> list[list[str]]:
        """The header and then the rows, as a reader sees them."""
        return [[str(typed(cell)) for cell in row] for row in (self.header, *self.rows)]


@dataclass(frozen=True)
class Picture:
    name: str
    """The name of its files under `figures/`, without the suffix."""
    caption: str
    png: bytes
    pdf: bytes
    figure: "Figure | None" = field(default=None, compare=False)
    """What they were drawn from, unless they were stored."""


Block = Paragraph | Notes | Table | Picture


@dataclass
class Section:
    """`findings` go to the top of the report, and `numbers` into its JSON, unrounded."""

    title: str
    blocks: list[Block] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    numbers: dict[str, Any] = field(default_factory=dict)
    cautions: list[str] = field(default_factory=list)
    """These go above the findings. A section may have nothing else."""
    methods: list[str] = field(default_factory=list)
    """Sentences for the report's paragraph on its methods."""
    views: dict[str, "DataFrame"] = field(default_factory=dict)
    """Further curves for the page, by measure. Each has `run_id`, `step` and that measure."""
    summary: Table | None = None
    """The table for the first screen, if this section is the one that leads."""
    replaces: Collection[object] = ()
    """The functions of the standard sections that this one makes needless."""

    def note(self, notes: Iterable[str | Caveat]) -> None:
        """Add the notes that this section does not have yet."""
        known = {note for block in self.blocks if isinstance(block, Notes) for note in block.notes}
        if new := [note for note in dict.fromkeys(notes) if note not in known]:
            self.blocks.append(Notes(new))

    def as_json(self) -> dict[str, Any]:
        return {"title": self.title, "blocks": [block_json(block) for block in self.blocks]}


def block_json(block: Block) -> dict[str, Any]:
    content = {
        key: value for key, value in vars(block).items() if key not in ("png", "pdf", "figure")
    }
    if isinstance(block, Table):
        header, *rows = block.shown()
        references = [at for at, title in enumerate(block.header) if isinstance(title, Reference)]
        content |= {"header": header, "rows": rows, "references": references}
    return {"kind": type(block).__name__.lower(), **plain(content)}

"""The look that all figures share: sizes for a paper's column, and each arm's one colour."""

import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any, Protocol

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from groksweep.analysis.report.blocks.document import Picture
from groksweep.analysis.report.blocks.wording import number

WIDTH = 7.0
MAX_PANELS = 9
GREY = "#6b6b6b"

# Okabe and Ito's palette for colour-blind readers, with its yellow darkened to show on white.
_BLACK = "#000000"
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#998A00")
_METHOD_COLOURS = {
    "linear_srip": 1,
    "srip": 2,
    "spectral_norm": 3,
    "svb": 0,
    "dropout": 0,
    "nuclear_norm": 2,
    "gradient_clipping": 3,
    "l2": 4,
    "weight_noise": 5,
}
_STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9,
    "font.size": 8.5,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "text.parse_math": False,  # a "$" in an arm's name is a "$"
}


class Arms(Protocol):
    """What a figure needs to know of the arms of a study, or of a user's table."""

    @property
    def arms(self) -> list[str]: ...
    @property
    def control(self) -> str: ...
    @property
    def time_unit(self) -> str: ...
    def method_of(self, arm: str) -> str: ...


@contextmanager
def house_style() -> Iterator[None]:
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        warnings.filterwarnings("ignore", "constrained_layout not applied")
        yield


def new_figure(height: float) -> Figure:
    return Figure(figsize=(WIDTH, height), layout="constrained")


def grid(
    panels: int, columns: int, height: float, figure: Figure | None = None, **sharing: Any
) -> tuple[Figure, list[Axes]]:
    """Make a figure of `panels` axes, with `height` inches per row, or fill an empty `figure`."""
    columns = min(columns, panels)
    rows = math.ceil(panels / columns)
    figure = figure or Figure()
    figure.set(size_inches=(WIDTH, rows * height + 0.4), layout_engine="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for unused in axes[panels:]:
        unused.remove()
    return figure, axes[:panels]


def picture(figure: Figure, name: str, caption: str) -> Picture:
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=200)
    figure.set_layout_engine("none")  # the layout is done, and takes as long as the drawing
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(name, caption, png.getvalue(), pdf.getvalue(), figure)


def log_scale(axes: Axes, which: str) -> None:
    """Make an axis logarithmic, with plain numbers. Call it after plotting."""
    axes.set(**{f"{which}scale": "log"})
    axis: Axis = getattr(axes, f"{which}axis")
    low, high = sorted(axis.get_view_interval())
    decades = math.log10(high / low)
    steps = (1,) if decades > 2 else (1, 2, 5) if decades > 0.8 else (1, 1.5, 2, 3, 4, 5, 7)
    axis.set_major_locator(LogLocator(subs=steps, numticks=8))
    write = _power_of_ten if decades > 2.5 and (high > 1e4 or low < 1e-3) else number
    axis.set_major_formatter(FuncFormatter(lambda value, _: write(value)))
    axis.set_minor_formatter(NullFormatter())


def _power_of_ten(value: float) -> str:
    exponent = str(round(math.log10(value)))
    return "10" + exponent.translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


def legend(owner: Axes | Figure, colours: dict[str, str], **options: Any) -> None:
    handles = [Line2D([], [], color=colour, linewidth=2.2) for colour in colours.values()]
    owner.legend(handles, [shortened(label) for label in colours], **options)


def shortened(name: str) -> str:
    """A grid's arms differ in their values, so their keys give way first: "tf=0.3 wd=1"."""
    if len(name) > 30:
        name = re.sub(r"\w+(?==)", lambda key: "".join(w[:1] for w in key[0].split("_")), name)
    return name if len(name) <= 30 else f"{name[:14]}…{name[-14:]}"


def omission(drawn: int, total: int, things: str) -> str:
    """The end of a caption, if the figure had no room for everything."""
    return f" {drawn} of {total} {things} are drawn." if drawn < total else ""


def arms_by_method(results: Arms) -> dict[str, list[str]]:
    """Group the arms other than the control."""
    methods: dict[str, list[str]] = {}
    for arm in results.arms:
        if arm != results.control:
            methods.setdefault(results.method_of(arm), []).append(arm)
    return methods


def method_colours(results: Arms) -> dict[str, str]:
    methods = list(arms_by_method(results))
    return dict(zip(methods, _distinct(methods), strict=True))


def arm_colours(results: Arms) -> dict[str, str]:
    """The control is black. Few arms get a hue each; many get shades of their method's hue."""
    methods = arms_by_method(results)
    arms = [arm for arm in results.arms if arm != results.control]
    if len(arms) <= len(PALETTE):
        colours = _distinct([results.method_of(arm) for arm in arms])
    elif len(methods) == 1:
        colours = [to_hex(c) for c in mpl.colormaps["viridis"](np.linspace(0.9, 0.1, len(arms)))]
    else:
        arms = [arm for members in methods.values() for arm in members]
        hues = method_colours(results)
        colours = [c for m, members in methods.items() for c in _shades(hues[m], len(members))]
    return {results.control: _BLACK} | dict(zip(arms, colours, strict=True))


def _distinct(methods: Sequence[str]) -> list[str]:
    """Give each its method's usual colour if that is free, so colours hold across studies."""
    chosen: dict[int, str] = {}
    for place, method in enumerate(methods):
        if method in _METHOD_COLOURS and PALETTE[_METHOD_COLOURS[method]] not in chosen.values():
            chosen[place] = PALETTE[_METHOD_COLOURS[method]]
    free = cycle([colour for colour in PALETTE if colour not in chosen.values()] or PALETTE)
    return [chosen.get(place) or next(free) for place in range(len(methods))]


def _shades(hue: str, count: int) -> list[str]:
    """Return `count` shades of the hue, from light to dark."""
    rgb = np.array(to_rgb(hue))
    lightness = np.linspace(0.45, -0.55, count) if count > 1 else [0.0]
    return [to_hex(tuple(rgb + (1 - rgb) * x if x > 0 else rgb * (1 + x))) for x in lightness]

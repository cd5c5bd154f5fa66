"""The look that all plots share."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import matplotlib
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tracer.errors import TracerError
from tracer.text import one_line

Theme = Literal["light", "dark"]

BLUE, AMBER, TEAL, SLATE, VIOLET, RED = "#5b7fe8", "#eda13a", "#2a9d8f", "#8d99ae", "#b58ad9", "#e0475b"
SERIES = (BLUE, AMBER, TEAL, RED, VIOLET, "#7cc5e6", "#a6b84a", SLATE)
_WIDTH, _DPI = 8.6, 96
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


@dataclass(frozen=True)
class _Colours:
    ground: str
    line: str
    ink: str
    quiet: str


_THEMES = {
    "light": _Colours("#ffffff", "#e6e8ed", "#1d2430", "#626c7c"),
    "dark": _Colours("#14171c", "#2c323c", "#e2e6ed", "#929cac"),
}


class Plot(Figure):
    """A figure that shows itself in a notebook without pyplot, and so exactly once."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=2 * _DPI, facecolor=self.get_facecolor())
        return image.getvalue(), {"width": round(self.get_figwidth() * _DPI)}


class Canvas:
    """Names from a trace go through its methods, which keep matplotlib from reading them as mathematics."""

    def __init__(self, title: str, theme: Theme | None, *, height: float = 3.4) -> None:
        """Without a theme, it follows matplotlib's style."""
        theme = theme or ("dark" if sum(to_rgb(matplotlib.rcParams["figure.facecolor"])) < 1.5 else "light")
        if theme not in _THEMES:
            raise TracerError(f"There is no theme {theme!r}. Choose light or dark.")
        self.colours = _THEMES[theme]
        self.figure = Plot((_WIDTH, height), dpi=_DPI, facecolor=self.colours.ground, layout="constrained")
        self.figure.get_layout_engine().set(w_pad=0.12, h_pad=0.08)  # type: ignore[union-attr, call-arg]
        style = {"color": self.colours.ink, "fontsize": 11, "fontweight": "bold", **_LITERAL}
        self.figure.suptitle(one_line(title, 80), x=0.014, ha="left", **style)

    def axes(self, x: str, y: str = "", *, place: int = 111, grid: Literal["x", "y"] = "y") -> Axes:
        axes: Axes = self.figure.add_subplot(place, facecolor=self.colours.ground, axisbelow=True)
        axes.spines[:].set_visible(False)
        axes.grid(False)
        axes.grid(axis=grid, color=self.colours.line, linewidth=0.8)
        axes.tick_params(which="both", length=0, labelsize=9, labelcolor=self.colours.quiet)
        axes.set_xlabel(x, color=self.colours.quiet, fontsize=9)
        axes.set_ylabel(y, color=self.colours.quiet, fontsize=9)
        return axes

    def lanes(self, axes: Axes, names: Sequence[str]) -> None:
        """One row per name, from the top."""
        labels = [one_line(name, 28) for name in names]
        axes.set_yticks(range(len(names)), labels, color=self.colours.ink, **_LITERAL)
        axes.set_ylim(len(names) - 0.4, -0.6)

    def label(self, axes: Axes, text: str, at: tuple[float, float], offset: tuple[int, int], **style: Any) -> None:
        style = {"color": self.colours.quiet, "fontsize": 8.5, "va": "center", **_LITERAL, **style}
        axes.annotate(text, at, offset, textcoords="offset points", **style)

    def legend(self, entries: Iterable[tuple[str, str]]) -> None:
        patches = [Patch(facecolor=colour, label=one_line(name, 40)) for name, colour in entries]
        legend = self.figure.legend(
            handles=patches, loc="outside lower left", ncols=5, frameon=False, fontsize=9, handlelength=0.8
        )
        for text in legend.get_texts():
            text.set(color=self.colours.ink, **_LITERAL)

    def nothing(self, why: str, axes: Axes | None = None) -> Plot:
        """Say why there is nothing to draw: an empty chart would pass for zero."""
        if axes is None:
            axes = self.axes("")
            self.figure.set_figheight(1.2)
        axes.set_axis_off()
        axes.text(0.5, 0.5, why, ha="center", va="center", color=self.colours.quiet, transform=axes.transAxes)
        return self.figure

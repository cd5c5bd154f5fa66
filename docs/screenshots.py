"""Takes the manual's screenshots of the TUI, from the sample traces: `python docs/screenshots.py`."""

import asyncio
import os
import re
import tempfile
from html import escape
from pathlib import Path

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual.app import App

ROOT = Path(__file__).parents[1]
FONTS = "ui-monospace, 'SF Mono', Menlo, Consolas, 'DejaVu Sans Mono', monospace"
CELL_WIDTH, CELL_HEIGHT, FONT_SIZE, MARGIN = 9, 19, 15, 10

# Name: the terminal's size, the run, and the keys to press.
SHOTS = {
    "tui-run": ((124, 28), "demo-invented-id", []),
    "tui-runs": ((100, 24), None, []),
    "tui-loop": ((100, 30), "demo-retry-loop", []),
    "tui-ledger": ((100, 20), "demo-context-flood", ["L"]),
    "tui-diff": ((120, 30), "demo-invented-id", ["=", "f", *"demo-clean", "enter", "enter"]),
}

# Fonts draw these with gaps between the cells. Each is rectangles, as fractions of a cell, and an opacity.
_ACROSS, _DOWN = (0, 0.48, 1, 0.055), (0.45, 0, 0.11, 1)
_SHAPES = {
    "─": ([_ACROSS], 1),
    "│": ([_DOWN], 1),
    "━": ([(0, 0.42, 1, 0.17)], 1),
    "╸": ([(0, 0.42, 0.5, 0.17)], 1),
    "┌": ([(0.45, 0.48, 0.55, 0.055), (0.45, 0.48, 0.11, 0.52)], 1),
    "├": ([(0.45, 0.48, 0.55, 0.055), _DOWN], 1),
    "└": ([(0.45, 0.48, 0.55, 0.055), (0.45, 0, 0.11, 0.5)], 1),
    "▌": ([(0, 0, 0.5, 1)], 1),
    "▐": ([(0.5, 0, 0.5, 1)], 1),
    **{shade: ([(0, 0.06, 1, 0.88)], opacity) for shade, opacity in zip("░▒▓█", (0.4, 0.6, 0.8, 1), strict=True)},
}
_RUNS = re.compile(f"([{''.join(_SHAPES)}])\\1*|[!-~]+|\\S")


def svg(app: App, title: str) -> str:
    """The screen with each word placed on its cell, so that any monospace font will do and none is fetched."""
    width, height = app.size.width * CELL_WIDTH + 2 * MARGIN, app.size.height * CELL_HEIGHT + 2 * MARGIN
    backs, fronts = [], []
    with app._context():
        frame = app.screen._compositor.render_update(full=True, screen_stack=app._background_screens)
    strips = Segment.split_lines(app.console.render(frame))
    plain = Style(color=app.current_theme.foreground, bgcolor=app.current_theme.background)
    for row, strip in enumerate(strips):
        column, y = 0, MARGIN + row * CELL_HEIGHT
        for text, own, _ in Segment.filter_control(strip):
            style = plain + own
            colour, back = (each.get_truecolor().hex for each in (style.color, style.bgcolor))
            if back.lower() != app.current_theme.background:
                backs.append(_rectangle(column, y, cell_len(text), (0, 0, 1, 1), back))
            if style.underline:
                fronts.append(_rectangle(column, y, cell_len(text), (0, 0.86, 1, 0.055), colour))
            for run in _RUNS.finditer(text):
                start, cells = column + cell_len(text[: run.start()]), cell_len(run[0])
                if run[1]:
                    shapes, opacity = _SHAPES[run[1]]
                    fronts += [_rectangle(start, y, cells, shape, colour, opacity) for shape in shapes]
                else:
                    weight = ' font-weight="bold"' * bool(style.bold) + f' textLength="{cells * CELL_WIDTH}"' * (
                        cells > 1
                    )
                    place = f'x="{MARGIN + start * CELL_WIDTH}" y="{y + 14}"'
                    fronts.append(f'<text {place} fill="{colour}"{weight}>{escape(run[0])}</text>')
            column += cell_len(text)
    return "\n".join(
        [
            '<svg xmlns="http://www.w3.org/2000/svg"',
            f'width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
            f"<title>{escape(title)}</title>",
            f'<rect width="100%" height="100%" rx="8" fill="{app.current_theme.background}"/>',
            f'<g shape-rendering="crispEdges">{"".join(backs)}</g>',
            f'<g font-family="{FONTS}" font-size="{FONT_SIZE}">{"".join(fronts)}</g>',
            "</svg>\n",
        ]
    )


def _rectangle(column: int, y: int, cells: int, shape: tuple[float, ...], colour: str, opacity: float = 1) -> str:
    left, top, wide, high = shape
    place = f'x="{MARGIN + (column + left) * CELL_WIDTH:g}" y="{y + top * CELL_HEIGHT:g}"'
    size = f'width="{(cells - 1 + wide) * CELL_WIDTH:g}" height="{high * CELL_HEIGHT:g}"'
    return f'<rect {place} {size} fill="{colour}"' + f' opacity="{opacity}"' * (opacity < 1) + "/>"


async def take(database: Path, size: tuple[int, int], run: str | None, keys: list[str]) -> str:
    from tracer_tui.app import TracerApp
    from tracer_tui.library import Library

    app = TracerApp(*Library.open(database, run))
    async with app.run_test(size=size) as pilot:
        for key in [None, *keys]:
            await pilot.press(*[key] if key else [])
            await pilot.pause()
            await asyncio.gather(*(worker.wait() for worker in app.workers), return_exceptions=True)
        await pilot.pause()
        return svg(app, f"tracer view {run or ''}".strip())


def main() -> None:
    from tracer.cli import tracer

    for name in ("NO_COLOR", "TRACER_THEME"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        database = Path("tracer.db")
        tracer(["import", "--db", str(database), str(ROOT / "sample_traces")], standalone_mode=False)
        for name, shot in SHOTS.items():
            path = ROOT / "docs" / "images" / f"{name}.svg"
            path.write_text(asyncio.run(take(database, *shot)), encoding="utf-8")
            print(path.relative_to(ROOT))
        os.chdir(ROOT)


if __name__ == "__main__":
    main()

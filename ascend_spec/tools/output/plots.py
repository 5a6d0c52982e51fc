"""Bar charts as SVG that needs no script and no other file."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from statistics import median
from typing import NamedTuple

import pygal
from pygal.style import Style

from ascend_spec.tools.output.files import OutputFile

_STYLE = Style(
    background="white",
    plot_background="white",
    colors=("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#999999"),
    font_family="sans-serif",
    opacity="1",
    label_font_size=12,
    major_label_font_size=12,
    value_font_size=10,
    value_colors=("black",) * 8,
    ci_colors=("black",) * 8,
)


def plot_file(path: Path) -> OutputFile:
    """Ours are known by pygal's mark and their colours."""
    marks = (b'class="pygal-chart"', _STYLE.colors[0].encode())

    def is_ours(stored: bytes) -> bool:
        return stored.startswith(b"<svg") and all(mark in stored for mark in marks)

    return OutputFile(path, "a plot of `ascend-spec bench`", is_ours)


class Bar(NamedTuple):
    value: float
    least: float
    most: float


def bar(values: Sequence[float]) -> Bar | None:
    return Bar(median(values), min(values), max(values)) if values else None


def _drawn(own: Bar | float | None) -> object:
    if not isinstance(own, Bar):
        return own
    return {"value": own.value, "ci": {"low": own.least, "high": own.most}}


def bar_chart(
    title: str,
    axes: tuple[str, str],
    labels: Sequence[str],
    series: Mapping[str, Sequence[Bar | float | None]],
) -> str:
    tops = [own.most if isinstance(own, Bar) else own or 0 for own in chain(*series.values())]
    chart = pygal.Bar(
        title=title,
        x_title=axes[0],
        y_title=axes[1],
        x_labels=list(labels),
        x_label_rotation=30 if sum(map(len, labels)) > 80 else 0,
        truncate_label=-1,
        truncate_legend=-1,
        width=max(820, 32 * len(labels) * len(series) + 120),
        height=420,
        range=(0, max(tops, default=0) or 1),  # pygal's own leaves the intervals out
        print_values=True,
        print_values_position="bottom",
        formatter=lambda value: f"{value:.3g}" if value < 1000 else f"{value:.0f}",
        js=[],
        style=_STYLE,
        legend_at_bottom=True,
        disable_xml_declaration=True,
    )
    for name, values in series.items():
        chart.add(name, [_drawn(value) for value in values])
    tree = chart.render_tree()
    for parent in tree.iter():
        for script in [child for child in parent if str(child.tag).endswith("script")]:
            parent.remove(script)
    return pygal.etree.etree.tostring(tree, encoding="unicode")

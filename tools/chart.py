"""Draw the README's chart from the speed page's table of NPBench, so that the two agree."""

import re
import statistics
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"


def speed_ups():
    """Return, for each kernel, the time of its best port over rtckern's."""
    page = (DOCS / "speed.md").read_text(encoding="utf-8")
    section = page.partition("## NPBench")[2].partition("\n## ")[0]
    rows = [line.split("|")[1:-1] for line in section.splitlines() if line.count("|") == 9]
    columns = [heading.strip() for heading in rows[0]]

    def number(row, column):
        return float(re.sub(r"[^\d.]", "", row[columns.index(column)]))

    return {row[0].strip(): number(row, "Best port") / number(row, "rtckern") for row in rows[2:]}


def draw(ratios, path):
    names = sorted(ratios, key=ratios.get, reverse=True)
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    axes = figure.subplots()
    colours = ["tab:green" if ratios[name] >= 1 else "tab:red" for name in names]
    axes.bar(names, [ratios[name] - 1 for name in names], bottom=1, color=colours)
    mean = statistics.geometric_mean(ratios.values())
    axes.axhline(mean, color="0.3", linestyle="--", linewidth=1)
    axes.text(len(names) - 1, 1.15 * mean, f"geometric mean: {mean:.1f}×", ha="right")
    title = "NPBench's NumPy code, unchanged, beside its best CuPy, JAX or Triton port (H200)"
    axes.set(yscale="log", ylabel="times as fast", title=title, xlim=(-1, len(names)))
    axes.yaxis.set_major_formatter("{x:g}×")
    axes.tick_params(axis="x", labelrotation=90, labelsize=7)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    draw(speed_ups(), DOCS / "npbench.png")

"""Results as Markdown tables and as a chart."""

import statistics

from benchmarks.timing import Row


def _number(value):
    return "" if value is None else f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def table(rows: list[Row]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row.times))
    has_floor = any(row.floor for row in rows)
    lines = [
        [
            "",
            *["floor"] * has_floor,
            *names,
            *["rtckern / floor", "rtckern / best peer"] * has_floor,
        ]
    ]
    lines.append(["---"] + ["--:"] * (len(lines[0]) - 1))
    for row in rows:
        cells = [_number(row.times.get(name)) for name in names]
        if has_floor:
            ours, *peers = row.times.values()
            ratios = [
                f"{ours / other:.3f}" if other else ""
                for other in (row.floor, min(peers, default=0))
            ]
            cells = [_number(row.floor), *cells, *ratios]
        lines.append([row.name.replace("*", r"\*"), *cells])
    if has_floor and len(rows) > 3:
        means = [
            statistics.geometric_mean(
                row.times[name] / row.floor for row in rows if row.floor and name in row.times
            )
            for name in names
        ]
        lines.append(
            ["**geometric mean over the floor**", "1", *(f"{mean:.3f}" for mean in means), "", ""]
        )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(rows: list[Row], title: str, path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 6.5), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="0.6", linewidth=1)
    for name, marker in zip(
        dict.fromkeys(n for row in rows for n in row.times), "osD^v", strict=False
    ):
        timed = [
            (row.times[name] / row.floor, y) for y, row in enumerate(rows) if name in row.times
        ]
        is_ours = name == "rtckern"
        axes.scatter(
            *zip(*timed, strict=True),
            60 if is_ours else 22,
            marker=marker,
            label=name,
            zorder=2 + is_ours,
        )
    ticks = [1, 1.5, 2, 3, 5, 8, 12]
    axes.set(xscale="log", xlabel="time over the memory's floor (less is better)", title=title)
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.set_yticks(range(len(rows)), [row.name for row in rows])
    axes.invert_yaxis()
    axes.grid(axis="y", color="0.92")
    axes.legend()
    figure.savefig(path, dpi=110)

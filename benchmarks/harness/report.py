"""Write rows of figures as Markdown."""

import statistics


def _number(value):
    if value is None:
        return ""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def merged(rows):
    """Join the rows that have the same name."""
    by_name = {}
    for row in rows:
        first = by_name.setdefault(row.name, row)
        if first is not row:
            first.figures |= row.figures
            first.notes += row.notes
    return list(by_name.values())


def table(rows, averaged=()):
    """Return the table and its notes. The columns in `averaged` get a geometric mean."""
    columns = list(dict.fromkeys(column for row in rows for column in row.figures))
    lines = [["", *columns], ["---", *["--:"] * len(columns)]]
    for row in rows:
        cells = (_number(row.figures.get(column)) for column in columns)
        lines.append([row.name.replace("*", r"\*"), *cells])

    def mean(column):
        figures = [row.figures[column] for row in rows if column in row.figures]
        return _number(statistics.geometric_mean(figures)) if column in averaged else ""

    if averaged:
        lines.append(["**geometric mean**", *map(mean, columns)])
    notes = [f"- {note}" for row in rows for note in row.notes]
    return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), "", *notes]).strip()

"""Let a pass write over its own input.

A tile writes most of its points in place. Those that a neighbour's halo needs are its *border*, and
go to a temporary. A second launch copies them into place.
"""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence

from rtckern.ir.body import Body
from rtckern.ir.shapes import ArraySpec
from rtckern.ir.stage import Stage
from rtckern.ir.tiling import Cover
from rtckern.schedule.layout import THREADS, AccessPattern, Layout
from rtckern.schedule.pipeline.plan import PipelinePlan
from rtckern.schedule.planes.tiles import Border
from rtckern.util.integers import divide_up

_REASON = "it writes the borders of the tiles, which their neighbours had to read"


def with_borders(
    stage: Stage, borders: Sequence[Border], temporaries: Mapping[str, str]
) -> tuple[Stage, Stage]:
    """Return a pass with a further output for each border, and the stage that copies those.

    `temporaries` has one for each buffer that is overwritten."""
    tiling = stage.tiling
    assert tiling is not None
    outputs = tuple(stage.body.outputs[border.output] for border in borders)
    homes = tuple(stage.writes[border.output] for border in borders)
    asides = tuple(write._replace(buffer=temporaries[write.buffer]) for write in homes)
    covers = tuple(Cover(tiling.writes[border.output].arcs) for border in borders)
    first = stage._replace(
        body=dataclasses.replace(stage.body, outputs=stage.body.outputs + outputs),
        writes=stage.writes + asides,
        tiling=tiling._replace(writes=tiling.writes + covers),
    )
    body = Body.copying(stage.body.name, [out.dtype for out in outputs])
    copying = tiling._replace(reads=covers, writes=covers)
    second = Stage(body, stage.shape, (), asides, homes, (), _REASON)
    return first, second._replace(tiling=copying, lines=stage.lines)


def copy_layout(plan: PipelinePlan, stage: Stage, specs: Mapping[str, ArraySpec]) -> Layout:
    """Lay out the stage that copies the borders. A corner is copied more than once."""
    builder, patterns, tiles, shared_strides = plan.start_layout(stage, specs)
    unit = plan.choice.patch.width
    is_planar = all(len(bundle) == 1 for bundle in tiles.stores)
    has_vectors = is_planar and set(patterns.values()) == {AccessPattern.VECTOR}
    width = unit if has_vectors else 1
    firsts = list(map(max, zip(*(border.first for border in tiles.borders), strict=True)))
    lasts = list(map(max, zip(*(border.last for border in tiles.borders), strict=True)))
    lasts[-1] += 0 if has_vectors else unit  # A row may end within a vector.
    sizes = []
    for side, name in enumerate(("plane_slab", "row_slab", "column_slab")):
        slab = list(plan.sizes)
        slab[side - 3] = plan.counts[side - 3] * (firsts[side] + lasts[side])
        slab[-1] //= width
        builder.extents(name, slab)
        sizes.append(math.prod(slab))
    builder.array("slab_ends", list(itertools.accumulate(sizes)))
    layout = builder.finish(
        "borders",
        divide_up(sum(sizes), THREADS),
        patterns,
        width=width,
        unit=unit,
        own_rows=plan.choice.rows,
        own_columns=plan.choice.columns,
        **dict(zip(("first_planes", "first_rows", "first_columns"), firsts, strict=True)),
        **dict(zip(("last_planes", "last_rows", "last_columns"), lasts, strict=True)),
    )
    return layout._replace(loop=layout.loop._replace(tiles=tiles, shared_strides=shared_strides))

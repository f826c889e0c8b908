"""Let a pass write over its own input.

A tile writes most of its points in place. Those that a neighbour's halo needs are its *border*, and
go to a temporary. A second launch copies them into place.
"""

import dataclasses
from collections.abc import Mapping, Sequence

from rtckern.ir.body import Body
from rtckern.ir.stage import Stage
from rtckern.ir.tiling import Cover, Tiling
from rtckern.schedule.pipeline.plan import Border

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
    copying = Tiling(tiling.arcs, covers, covers)
    return first, Stage(body, stage.shape, (), asides, homes, (), _REASON, tiling=copying)

"""Move each scan into the first group that reads it, so that its totals need not reach memory."""

from rtckern.passes.jobs import Group, Walk
from rtckern.passes.partition import Partition


def with_scans_in_readers(partition: Partition) -> Partition:
    groups, sources = list(partition.groups), partition.sources
    scans = [it for it in groups if it.is_scan]
    loads = {it: Walk(it, sources).loads for it in groups} if scans else {}
    for scan in scans:
        (job,) = scan.jobs
        readers = [it for it in groups if any(node is job.scan for node, _ in loads[it])]
        if not readers:  # a view has left all of it out
            groups.remove(scan)
            continue
        reader, *others = readers
        indices = {index for node, index in loads[reader] if node is job.scan}
        if _is_elementwise(reader) and reader.shape == scan.shape and indices == {job.written}:
            jobs = reader.jobs + scan.jobs * bool(others)
            both = reader._replace(axes=scan.axes, jobs=jobs, inner=scan.jobs)
            loads[both] = loads[scan] + loads[reader]
            groups = [both if it is reader else it for it in groups if it is not scan]
    return partition._replace(groups=groups)


def _is_elementwise(group: Group) -> bool:
    return not (group.axes or group.is_scatter)

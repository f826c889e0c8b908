"""Move each scan into the first group that reads it, so that its totals need not reach memory."""

from collections import defaultdict

from rtckern.fusion.groups import Group, Walk
from rtckern.fusion.partition import Partition
from rtckern.ir.affine import IndexMap
from rtckern.ir.node import Node


def with_scans_in_readers(partition: Partition) -> Partition:
    groups = dict(enumerate(partition.groups))
    scans = {place: group for place, group in groups.items() if group.is_scan}
    # For each value, the places of the groups that read it, and the indices at which they do.
    reads: dict[Node | None, dict[int, set[IndexMap]]] = defaultdict(lambda: defaultdict(set))
    for place, group in groups.items() if scans else ():
        for node, index in Walk(group, partition.sources).loads:
            reads[node][place].add(index)
    for place, scan in scans.items():
        (store,) = scan.stores
        if not (readers := reads[store.scan]):  # a view has left all of it out
            del groups[place]
            continue
        reader = groups[first := min(readers)]
        if (
            _is_elementwise(reader)
            and reader.shape == scan.shape
            and readers[first] == {store.written}
        ):
            stores = reader.stores + scan.stores if len(readers) > 1 else reader.stores
            groups[first] = reader._replace(axes=scan.axes, stores=stores, inner=scan.stores)
            del groups[place]
    return partition._replace(groups=list(groups.values()))


def _is_elementwise(group: Group) -> bool:
    return not (group.axes or group.updates_in_place)

"""Choose an algorithm from `ops/sorting/` for each sort, by how much of its result is read."""

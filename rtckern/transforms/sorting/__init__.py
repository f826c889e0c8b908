"""Choose among the ways to sort of `ops/sorting/`, from how much of each result a graph reads."""

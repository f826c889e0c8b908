"""All that is particular to one array library. `registration` tells the runtime of each."""

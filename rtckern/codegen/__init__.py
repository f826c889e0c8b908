"""Pure functions turn a stage's body and its loop into kernel source."""

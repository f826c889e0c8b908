"""From a stage's body and its loop to kernel source. All of it is pure."""

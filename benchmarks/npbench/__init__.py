"""Run a clone of NPBench, unchanged: check each kernel, and time it beside its ports."""

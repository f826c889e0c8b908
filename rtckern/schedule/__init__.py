"""A loop for each stage: a module for each loop shape, and all tuned numbers in `tuning`."""

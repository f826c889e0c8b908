"""Cut a lowered graph into stages, and give the Program that runs them."""

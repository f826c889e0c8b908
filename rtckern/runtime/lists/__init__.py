"""`Kernel.foreach`: one call for each entry of some lists, from a few launches."""

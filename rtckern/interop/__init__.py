"""Calls that another library takes part in. Each module is imported only once it is needed."""

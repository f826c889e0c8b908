"""A call as one op in torch's or JAX's own graphs. Each is imported only once the user has."""

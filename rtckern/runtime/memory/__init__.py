"""The arrays that rtckern allocates itself, on the host and on a device."""

"""`DeviceArray`, and the ways to make one."""

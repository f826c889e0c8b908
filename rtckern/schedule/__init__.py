"""From a stage and its buffers' strides to loops and launches. All of it is pure."""

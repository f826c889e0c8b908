"""Pure functions turn a stage and its buffers' strides into loops and launches."""

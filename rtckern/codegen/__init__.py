"""From a program and its operands' shapes and strides to kernel source. All of it is pure."""

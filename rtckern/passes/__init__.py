"""From a graph without types to stages. Every pass is a pure function."""

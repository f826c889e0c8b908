"""Share a nest's work among the threads of a launch."""

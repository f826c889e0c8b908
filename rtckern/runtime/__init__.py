"""The runtime takes a call from its arguments to its launches."""

"""The pages of sinks."""

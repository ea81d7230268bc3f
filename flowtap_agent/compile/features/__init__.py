"""The flows of each part of the pipeline, as pure functions."""

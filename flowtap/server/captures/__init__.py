"""The frames of captures, on their way from a node to a client."""

"""The DVD rental store of the FlowTap paper, as a sample application."""

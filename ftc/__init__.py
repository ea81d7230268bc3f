"""The FlowTap compiler: Datalog policies in, contracts out."""

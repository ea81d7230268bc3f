"""From a policy's rows to contracts, and to a plan of changes. It does no I/O."""

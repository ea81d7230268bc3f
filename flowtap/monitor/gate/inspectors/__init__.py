"""The inspectors that read a stream's payload, in the gate or in processes."""

"""A checked program and facts to derived rows, within limits."""

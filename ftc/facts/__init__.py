"""A cloud's tables, as Neutron's resources and as a file."""

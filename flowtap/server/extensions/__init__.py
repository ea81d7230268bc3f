"""API extensions, which Neutron finds by their file names."""

"""Searches of the logs that members keep. Neutron holds only a page at a time."""

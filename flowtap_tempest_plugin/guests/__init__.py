"""The machines of the traffic scenario, and the drivers that make them."""

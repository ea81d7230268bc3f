"""``flowtap-edge``: a wire that drops what no security group would admit."""

"""What contracts, filters and rules mean: pure, with nothing of OpenStack."""

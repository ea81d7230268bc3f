"""An edge in the lab: three shards between two routers, and a host beyond them."""

"""The pages of the public addresses that an edge guards."""

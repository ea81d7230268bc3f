"""What the server stores, and the transactions that change it."""

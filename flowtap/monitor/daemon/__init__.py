"""The member's daemon: its membership, its reports, and what it runs."""

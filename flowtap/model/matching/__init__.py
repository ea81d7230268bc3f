"""Which frames a filter and a contract take."""

"""The addresses that ports have been told for names, kept for their next node."""

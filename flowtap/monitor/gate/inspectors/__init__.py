"""Programs that read along with the gate."""

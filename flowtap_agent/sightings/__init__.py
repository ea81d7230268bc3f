"""Learn what isolating stages allow and deny, for alerts and the graph."""

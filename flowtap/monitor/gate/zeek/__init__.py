"""Run the gate's Zeek, show it the traffic, and obey its scripts."""

"""The policy assistant: from observed traffic to rules, findings and a graph."""

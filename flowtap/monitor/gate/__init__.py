"""The inline gate, which reads and judges traffic, and passes on what rules allow."""

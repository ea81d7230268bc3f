"""Read and change Open vSwitch."""

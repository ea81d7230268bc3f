"""From a verdict and a world to the contents of the maps. Nothing here does I/O."""

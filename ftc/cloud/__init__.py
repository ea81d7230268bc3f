"""Everything that talks to OpenStack. Slow to import, so import it late."""

"""The pages of monitors and their members, which both panels have."""

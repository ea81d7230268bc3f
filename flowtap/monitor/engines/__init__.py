"""The engines that the daemon can run."""

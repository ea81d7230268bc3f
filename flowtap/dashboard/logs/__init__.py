"""The page of a project's records in the logs of a monitor."""

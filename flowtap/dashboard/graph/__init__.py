"""The page that shows who talks to whom, what is watched and what was blocked."""

"""The shop's Django project, which is its only app too."""

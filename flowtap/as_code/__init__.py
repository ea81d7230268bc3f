"""Contracts, monitors and policies as Heat resources and Ansible modules."""

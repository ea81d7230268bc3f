"""Print where the Ansible collection is, for ``ansible-galaxy collection install``."""

from pathlib import Path

if __name__ == "__main__":
    print(Path(__file__).with_name("collection"))

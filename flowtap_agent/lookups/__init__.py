"""Read the DNS of ports whose rules have names, and put what it tells in force."""

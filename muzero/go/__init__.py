"""Go: its rules, chains and networks, SGF and GTP."""

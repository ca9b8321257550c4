"""How Go programs talk: SGF for recorded games, and GTP for live ones."""

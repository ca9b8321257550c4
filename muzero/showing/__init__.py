"""Shows how an agent plays: in the terminal, as a GIF, and as a search tree."""

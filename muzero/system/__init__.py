"""What the operating system and the terminal provide."""

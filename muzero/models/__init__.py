"""What search plans in."""

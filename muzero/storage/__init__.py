"""What a run leaves on the disk: weights, checkpoints, metrics and their folder."""

"""Replay on the device: a ring of time by environment, read in windows."""

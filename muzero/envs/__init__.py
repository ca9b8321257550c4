"""Environments. Each adapter gives batches of `Timestep`, under one autoreset convention."""

"""Targets and losses: pure functions of parameters and a batch."""

"""Measures how well agents play."""

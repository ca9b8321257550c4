"""Devices and hosts: their mesh, what passes between them, their memory and JAX's settings."""

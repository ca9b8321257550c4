"""Flax modules and output heads. Nothing else imports Flax."""

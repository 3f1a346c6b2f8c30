"""Plumbing that every package may use. None of it is public."""

"""Collecting experience and running updates on it."""

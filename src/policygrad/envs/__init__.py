"""Spaces, units and episode ends, and the processes that step environments.

Worker processes import this package, so only the JAX environments may import JAX.
"""

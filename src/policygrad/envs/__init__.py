"""Spaces, units and episode ends, and the processes that step environments.

Worker processes import this package, so only `classic` may import JAX.
"""

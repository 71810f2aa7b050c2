"""Logs of observations and actions: CSV, NPZ, Minari and arrays."""

"""Behaviour cloning: a policy from logs of a controller, and such logs from a policy."""

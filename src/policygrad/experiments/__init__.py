"""Measurements that are made of many episodes or many runs."""

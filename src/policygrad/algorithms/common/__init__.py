"""The abstract algorithms, and the machinery that several methods share."""

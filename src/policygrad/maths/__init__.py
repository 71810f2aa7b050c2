"""Pure functions of arrays, one equation each."""

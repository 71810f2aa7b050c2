"""One module per library, each with `trainer(work)`: a function that trains `work.chunk` more steps."""

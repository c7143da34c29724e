"""The two intermediate representations: graphs of tensor operators, and loop nests of scalars."""

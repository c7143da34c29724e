"""Long, large and damaged inputs. `make stress` runs these, and `make test` does not."""

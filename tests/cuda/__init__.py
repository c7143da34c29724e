"""The CUDA back end: on a GPU if there is one, and otherwise on the simulator."""

"""Back ends: each turns a graph into a plan that runs on its kind of device."""

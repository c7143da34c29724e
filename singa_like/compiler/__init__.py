"""From a graph to ordered loop nests and planned memory: the part that all back ends share."""

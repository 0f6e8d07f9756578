"""Model files. Each format converts to and from the graph's conventions at the door."""

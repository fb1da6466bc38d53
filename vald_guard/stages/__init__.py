"""The parts that the graph's nodes run, each usable without the graph."""

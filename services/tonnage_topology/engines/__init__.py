"""The engines, each of which writes a graph in the form that one scheduler reads."""

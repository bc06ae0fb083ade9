"""What a container is given: its cards, and the variables and mounts that hold it to its slices."""

"""What admission changes in a pod, and which pods it denies. It has no I/O."""

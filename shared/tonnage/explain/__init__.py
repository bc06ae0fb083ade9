"""Works out why a pod waits, and what would let it start."""

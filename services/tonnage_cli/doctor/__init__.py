"""`tonnage doctor`: gathers facts about a cluster, judges them with pure checks, and names each fix."""

"""Who is calling, what they may see, and how much of the view they may occupy."""

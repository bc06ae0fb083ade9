"""How to take each safeguard away, so that the simulation can show that it notices.

Each module here has a list, `REMOVALS`, for one part of the product.
"""

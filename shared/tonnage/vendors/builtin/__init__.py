"""The vendors that come with Tonnage, one to a module, and the helpers that only they use.

Each class lists the hooks that it overrides under the headings of `tonnage.vendors.base.Vendor`, which says
when each hook is called. Its own docstrings say only how the vendor differs.
"""

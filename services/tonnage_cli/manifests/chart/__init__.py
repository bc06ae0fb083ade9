"""Generates the Helm chart's data files and its values schema from the Python source: `make chart`.

A fact that the services and the chart share, such as an RBAC rule or a vendor's resource names, is written
once, in Python. The chart's templates read it from files/generated, and add what depends on Helm's values.
"""

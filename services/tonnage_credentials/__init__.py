"""Makes and renews the chart's certificates, NATS passwords and tokens, and runs the chart's hooks."""

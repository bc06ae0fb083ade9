"""Makes and renews the chart's certificates, NATS passwords and tokens, in the cluster."""

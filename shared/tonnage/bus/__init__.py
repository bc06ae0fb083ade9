"""NATS: the connection, request and reply, the journal and its replicas."""

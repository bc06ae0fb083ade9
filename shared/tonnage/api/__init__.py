"""Every NATS subject and every message between services. Attribute names here are the wire format."""

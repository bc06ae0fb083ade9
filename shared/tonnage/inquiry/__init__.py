"""How the commands and the view both ask the services and the cluster."""

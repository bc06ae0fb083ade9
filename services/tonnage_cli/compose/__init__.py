"""What the containers of docker-compose.yml run, apart from the services."""

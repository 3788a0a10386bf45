"""What `serve` puts around the service: a server, and who may reach it."""

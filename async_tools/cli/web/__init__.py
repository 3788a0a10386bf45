"""The shop as a web site: the service, a page for it, and who may reach them."""

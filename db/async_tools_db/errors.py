"""What the database raises. After either error, nothing has changed."""


class DatabaseError(Exception):
    """The file cannot be used. The message is for whoever runs the shop."""


class Refused(Exception):
    """A request breaks a rule of the shop. The message is fit for the customer."""

"""The error for what a user can put right."""


class UserError(ValueError):
    """A problem with the user's files or settings. The command line prints it and exits with 2."""

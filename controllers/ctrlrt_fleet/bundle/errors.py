"""What can be wrong with a Bundle."""


class BundleError(Exception):
    """A Bundle cannot be processed. The text goes into its status, so it is the same from try to try."""


class RenderError(BundleError):
    """A Bundle's own files or templates are at fault, so another try would end the same way."""

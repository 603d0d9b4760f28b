"""Results files and HTML pages."""

"""Image folders, labels and sampling."""

"""One offline page, and its figures."""

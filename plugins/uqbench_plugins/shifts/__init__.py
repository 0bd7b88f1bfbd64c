"""Changes to the test images that keep their labels."""

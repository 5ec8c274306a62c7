"""Reading, finding and checking images, matching class names, and the limits on input."""

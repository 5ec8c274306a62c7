"""Reading images, finding them in folders, and matching class names."""

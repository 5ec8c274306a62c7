"""Re-ID models on images: embeddings, matches, a gallery of names, and mmdet's trackers."""

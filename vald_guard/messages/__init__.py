"""Finding the images in any provider's messages, and putting the guard's copies in their place."""

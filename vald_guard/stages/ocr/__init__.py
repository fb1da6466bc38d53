"""Reading the text in a picture, and erasing lines of it."""

"""Stage 1: is there adversarial noise in the image?"""

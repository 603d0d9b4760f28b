"""A screening service: the store of photos and reviews, and the ways in and out."""

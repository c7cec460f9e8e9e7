"""The looks that operators and sensors take at an installation."""

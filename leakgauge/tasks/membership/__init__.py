"""The steps of membership inference, for classifiers and vision-language models."""

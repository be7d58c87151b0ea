"""From scores for each image to ROC figures, controls and a verdict."""

IMAGES_FOR_LOW = 300  # in each set, for the intervals of many attacks to be narrow enough

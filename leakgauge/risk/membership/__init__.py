"""From scores for each image to ROC figures, controls and a verdict."""

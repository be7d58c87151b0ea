"""Facts about colour that several modules use."""

import torch

LUMA = (0.299, 0.587, 0.114)
# Brightness, red against blue, and green against both, at their strengths in ImageNet (Olah et al. 2017).
COLOURS = torch.tensor([[0.26, 0.09, 0.02], [0.27, 0.0, -0.05], [0.27, -0.09, 0.03]]) / 0.462

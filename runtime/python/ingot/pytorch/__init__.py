"""The back end for `torch.compile`, and `ingot.export`. Only these modules import PyTorch."""

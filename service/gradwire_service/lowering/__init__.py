"""Each primitive op as kernels: the one form from which every backend generates its code."""

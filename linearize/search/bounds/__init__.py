"""Lower bounds: figures that the peak of no order is below."""

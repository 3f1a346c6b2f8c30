"""Training data and loss of the edge refiner."""

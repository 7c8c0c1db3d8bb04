//! Checks of what a renewal needs, each a function from facts to findings. None places an order.

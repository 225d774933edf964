"""The real coordinator and the real desks, with the network, the clock and the faults made up."""

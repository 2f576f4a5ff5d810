"""The fast Fourier transform of many signals at once, each in one lane of a vector."""

//! Vectorised spectral kernels.

"""Matrix products, and the parts of LAPACK that factorisations need."""

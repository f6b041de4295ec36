"""UM-Bridge 1.0, by which tools for uncertainty quantification call the operator's ops."""

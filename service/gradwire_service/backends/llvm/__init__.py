"""Writing a function as LLVM text, and loading it as machine code. Both backends do."""

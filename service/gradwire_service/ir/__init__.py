"""What the compiler makes and the backends read: kernels, on strided views of buffers."""

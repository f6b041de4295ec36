"""Loop kernels: a scan or a while_loop, with its body."""

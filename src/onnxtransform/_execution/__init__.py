"""Lower a graph to steps, plan those inside a memory limit, and run batches through them."""

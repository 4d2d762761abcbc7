"""Everything that knows about devices, hosts and the process."""

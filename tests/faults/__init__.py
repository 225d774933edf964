"""Real processes, real signals and real disks."""

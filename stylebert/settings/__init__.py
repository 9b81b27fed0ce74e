"""Every setting, defined once for YAML, the command line and Python. A task's own are in the task's module."""

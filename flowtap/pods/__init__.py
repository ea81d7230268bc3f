"""``flowtap-pods``: a stack of tc-BPF programs at each container."""

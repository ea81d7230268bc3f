"""Real Nova, Placement, Glance, libvirt and QEMU, for a lab that asks for them."""

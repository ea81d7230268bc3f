##! Zeek's usual analysis drops nothing, so no traffic waits for it. It needs no more
##! than samples of what no analyzer reads.

redef FlowTap::reads_copy = T;
redef FlowTap::bypass = T;

##! Zeek's usual analysis needs no more than samples of what no analyzer reads.

redef FlowTap::bypass = T;

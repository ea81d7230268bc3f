##! Zeek's usual analysis drops nothing, and needs no more than samples of what no
##! analyzer reads.

redef FlowTap::bypass = T;

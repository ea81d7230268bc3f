// Counts frames and drops them.

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, __u64);
	__uint(max_entries, 1);
	__uint(map_flags, BPF_F_MMAPABLE);
} arrived SEC(".maps");

char licence[] SEC("license") = "Apache-2.0";

SEC("xdp")
int count(struct xdp_md *frame)
{
	__u32 index = 0;
	__u64 *total = bpf_map_lookup_elem(&arrived, &index);

	if (total)
		++*total;
	return XDP_DROP;
}

// As the wire does with what it admits, if it has no device to send that to.
SEC("xdp")
int hand_on(struct xdp_md *frame)
{
	return bpf_redirect(0, 0);
}

// Stands in for the switch at next to no cost. A frame's device and tag say on which
// device it leaves, and with which tag.

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/pkt_cls.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

struct hop {
	__u32 device, tci;
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 64);
	__type(key, struct hop);
	__type(value, struct hop);
} hops SEC(".maps");

SEC("tc")
int forward(struct __sk_buff *skb)
{
	struct hop from = { skb->ifindex, skb->vlan_present ? skb->vlan_tci : 0 };
	struct hop *to = bpf_map_lookup_elem(&hops, &from);

	if (!to || (from.tci && bpf_skb_vlan_pop(skb)) ||
	    (to->tci && bpf_skb_vlan_push(skb, bpf_htons(ETH_P_8021Q), to->tci)))
		return TC_ACT_SHOT;
	return bpf_redirect(to->device, 0);
}

char licence[] SEC("license") = "Apache-2.0";

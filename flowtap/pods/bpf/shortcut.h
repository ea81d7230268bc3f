// Pass a packet of an open connection between two pods here, after one look-up.
//
// The session's key has the device and the sender's address, so finding it verifies that.

INLINE bool read_key(struct __sk_buff *skb, struct session_key *key)
{
	void *network = (void *)(long)skb->data + ETH_HLEN, *end = (void *)(long)skb->data_end;
	struct ipv6hdr *ipv6 = network;
	struct iphdr *ipv4 = network;
	__be16 *words;

	if (skb->protocol == bpf_htons(ETH_P_IP)) {
		words = (void *)(ipv4 + 1);
		if ((void *)(words + 4) > end || ipv4->ihl != 5 ||
		    ipv4->frag_off & bpf_htons(0x3fff))
			return false;
		key->own = mapped(ipv4->saddr);
		key->peer = mapped(ipv4->daddr);
		key->whose = ipv4->protocol;
	} else {
		words = (void *)(ipv6 + 1);
		if ((void *)(words + 4) > end || skb->protocol != bpf_htons(ETH_P_IPV6))
			return false;
		__builtin_memcpy(key->own.words, &ipv6->saddr, sizeof(key->own));
		__builtin_memcpy(key->peer.words, &ipv6->daddr, sizeof(key->peer));
		key->whose = ipv6->nexthdr;
		if (is_ipv4(&key->own))
			return false;
	}
	key->own_port = words[0];
	key->peer_port = words[1];
	if (key->whose != IPPROTO_TCP)
		return key->whose == IPPROTO_UDP;
	return (void *)(words + 7) <= end && !(words[6] & bpf_htons(SYN | FIN | RST));
}

// The id of the pod to which the packet may go, or 0.
INLINE __u32 shortcut(struct __sk_buff *skb, __u32 generation)
{
	struct session_key key;
	struct session *session;

	if (skb->vlan_present || !read_key(skb, &key))
		return 0;
	bool is_tcp = key.whose == IPPROTO_TCP;

	key.whose |= skb->ifindex << 8;
	if (is_tcp)
		session = bpf_map_lookup_elem(&lasting_1, &key);
	else
		session = bpf_map_lookup_elem(&brief_1, &key);
	// One datagram in a second goes the long way, and keeps both sessions alive.
	if (!session || (!is_tcp && session->seen != now()))
		return 0;
	__u64 found = *(volatile __u64 *)&session->shortcut;

	return found >> 32 == generation ? found : 0;
}

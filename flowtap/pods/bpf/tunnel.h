// Address a frame to another node, and tell which node one is from.

// The VNI has a kind, a way, and a channel.
enum { CHANNEL_BITS = 21, CHANNEL = (1 << CHANNEL_BITS) - 1, KIND_SHIFT = 22 };
enum { DIRECT, FOR_MEMBER, RETURNED };
// Without the local address, which older kernels lack.
enum { KEY_BYTES = __builtin_offsetof(struct bpf_tunnel_key, tunnel_label) + 4 };

INLINE __u32 vni_of(__u32 kind, __u32 way, __u32 channel)
{
	return kind << KIND_SHIFT | way << CHANNEL_BITS | channel;
}

APART int aim(struct __sk_buff *skb, struct address *node, __u32 vni)
{
	struct bpf_tunnel_key key = { .tunnel_id = vni, .tunnel_ttl = 64 };

	if (!node)
		return false;
	if (is_ipv4(node)) {
		key.remote_ipv4 = bpf_ntohl(node->words[3]);
		return !bpf_skb_set_tunnel_key(skb, &key, KEY_BYTES, 0);
	}
	__builtin_memcpy(key.remote_ipv6, node, sizeof(*node));
	return !bpf_skb_set_tunnel_key(skb, &key, KEY_BYTES, BPF_F_TUNINFO_IPV6);
}

// Returns the VNI.
APART int origin(struct __sk_buff *skb, struct address *node)
{
	struct bpf_tunnel_key key = {};

	if (!node)
		return 0;
	if (!bpf_skb_get_tunnel_key(skb, &key, KEY_BYTES, 0))
		*node = mapped(bpf_htonl(key.remote_ipv4));
	else if (!bpf_skb_get_tunnel_key(skb, &key, KEY_BYTES, BPF_F_TUNINFO_IPV6))
		__builtin_memcpy(node, key.remote_ipv6, sizeof(*node));
	return key.tunnel_id;
}

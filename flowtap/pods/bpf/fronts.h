// Send what a pod addresses to a service on to one of its endpoints, and hide that in the
// replies. kube-proxy would hand it back from the host, where a pod's address is forged.

enum { PORT_TRIES = 8 };
enum { IPV4_CHECKSUM = 10, IPV4_SOURCE = 12, IPV6_SOURCE = 8 };

INLINE __u32 address_offset(const struct packet *packet, __u32 network, bool is_source)
{
	if (packet->is_ipv6)
		return network + IPV6_SOURCE + (is_source ? 0 : 16);
	return network + IPV4_SOURCE + (is_source ? 0 : 4);
}

INLINE void put_address(struct __sk_buff *skb, const struct packet *packet, __u32 network,
			bool is_source, const struct address *address, __s64 difference,
			__u64 flags)
{
	__u32 at = address_offset(packet, network, is_source);

	if (packet->is_ipv6) {
		bpf_skb_store_bytes(skb, at, address, sizeof(*address), flags);
		return;
	}
	bpf_skb_store_bytes(skb, at, &address->words[3], 4, 0);
	bpf_l3_csum_replace(skb, network + IPV4_CHECKSUM, 0, difference, 0);
}

// Gives the packet's peer, and both of its ports, their other form.
APART int rewrite(struct __sk_buff *skb, struct packet *packet, struct translation *other)
{
	if (!packet || !other)
		return 0;
	bool is_in = packet->way == IN, is_error = packet->kind == ERROR;
	struct address old = is_in ? packet->from : packet->to, new = other->peer;
	struct address outer = is_in ? packet->header.source : packet->header.destination;
	__s64 difference = bpf_csum_diff(old.words, sizeof(old), new.words, sizeof(new), 0);
	__be16 from = is_in ? other->peer_port : other->own_port;
	__be16 to = is_in ? other->own_port : other->peer_port;
	__u32 before = packet->from_port | packet->to_port << 16, ports = from | to << 16;
	__u32 sum = packet->transport + (is_error ? 2 : packet->protocol == IPPROTO_TCP ? 16 : 6);
	__u64 flags = !is_error && packet->protocol == IPPROTO_UDP ? BPF_F_MARK_MANGLED_0 : 0;
	// SCTP's covers no address, and its ports are never changed.
	bool has_sum = is_error || (!(packet->header.fragment & LATER) &&
				    packet->protocol != IPPROTO_SCTP);

	// An error may come from a router, which stays who it is.
	if (same(&outer, &old)) {
		put_address(skb, packet, ETH_HLEN, is_in, &new, difference, BPF_F_RECOMPUTE_CSUM);
		if (has_sum && (!is_error || packet->is_ipv6))
			bpf_l4_csum_replace(skb, sum, 0, difference, flags | BPF_F_PSEUDO_HDR);
		outer = new;
	}
	if (is_error) {
		put_address(skb, packet, packet->quoted, !is_in, &new, difference, 0);
		if (packet->is_ipv6)
			bpf_l4_csum_replace(skb, sum, 0, difference, 0);
		ports = to | from << 16;
	}
	if (has_sum) {
		bpf_l4_csum_replace(skb, sum, before, ports, flags | sizeof(ports));
		bpf_skb_store_bytes(skb, is_error ? packet->quoted_transport : packet->transport,
				    &ports, sizeof(ports), 0);
	}
	if (is_in) {
		packet->from = new;
		packet->header.source = outer;
	} else {
		packet->to = new;
		packet->header.destination = outer;
	}
	packet->from_port = from;
	packet->to_port = to;
	if (!is_error) {
		packet->header.source_port = from;
		packet->header.destination_port = to;
	}
	return 0;
}

// Turns a packet for the mirror into one from it. No checksum notices.
APART int reflect(struct __sk_buff *skb, struct packet *packet)
{
	if (!packet)
		return 0;
	struct address own = packet->from, mirror = packet->to;

	put_address(skb, packet, ETH_HLEN, true, &mirror, 0, 0);
	put_address(skb, packet, ETH_HLEN, false, &own, 0, 0);
	if (packet->kind == ERROR) {
		put_address(skb, packet, packet->quoted, true, &own, 0, 0);
		put_address(skb, packet, packet->quoted, false, &mirror, 0, 0);
	}
	packet->header.source = packet->from = mirror;
	packet->header.destination = packet->to = own;
	return 0;
}

INLINE struct front *front_of(const struct packet *packet)
{
	struct socket key = { .address = packet->to,
			      .port = packet->to_port,
			      .protocol = packet->protocol };

	return bpf_map_lookup_elem(&fronts_1, &key);
}

// Whether the packet's front still leads there.
APART int still_serves(struct packet *packet, struct translation *back)
{
	struct settings *all = settings();
	struct front *front = packet ? front_of(packet) : NULL;

	if (!front || !back || !all)
		return false;
	bool is_own = same(&back->peer, packet->is_ipv6 ? all->mirrors + 1 : all->mirrors);
	struct socket key = { is_own ? packet->from : back->peer, front->list, back->peer_port };

	return !!bpf_map_lookup_elem(&backs_1, &key);
}

// False if the packet is for no front. A sticky choice is kept as an alias from port 0.
APART int choose(struct pod *pod, struct packet *packet, struct translation *back)
{
	struct settings *all = settings();
	struct front *front = packet ? front_of(packet) : NULL;

	if (!pod || !front || !back || !all)
		return false;
	struct session_key client = key_of(pod, packet, OUT);
	struct session *before = NULL;

	client.own_port = 0;
	client.whose |= ALIAS;
	if (front->is_sticky)
		before = bpf_map_lookup_elem(&lasting_1, &client);
	if (before && still_serves(packet, &before->other)) {
		*back = before->other;
		return true;
	}
	struct socket place = { .list = front->list,
				.index = bpf_get_prandom_u32() % front->count };
	struct socket *endpoint = bpf_map_lookup_elem(&backs_1, &place);

	if (!endpoint)
		return false;
	back->peer = endpoint->address;
	back->peer_port = endpoint->port;
	if (same(&back->peer, &packet->from))
		back->peer = packet->is_ipv6 ? all->mirrors[1] : all->mirrors[0];
	if (front->is_sticky) {
		struct session choice = { *back };

		bpf_map_update_elem(&lasting_1, &client, &choice, BPF_ANY);
	}
	return true;
}

// The session that a translation of the packet would have.
INLINE struct session *session_at(const struct pod *pod, const struct packet *packet,
				  const struct translation *back)
{
	struct session_key key = { packet->from, back->peer, back->own_port, back->peer_port,
				   pod->id << 8 | packet->protocol };

	return find(&key);
}

INLINE bool is_of(const struct session *session, const struct packet *packet)
{
	const struct translation *front = &session->other;

	return front->is_set && same(&front->peer, &packet->to) &&
	       front->own_port == packet->from_port && front->peer_port == packet->to_port;
}

// For a packet from the pod. Afterwards `front` has what the pod sent, if that has changed.
APART int translate(struct __sk_buff *skb, struct pod *pod, struct packet *packet)
{
	struct settings *all = settings();

	if (!pod || !packet || !all || !has_ports(packet->protocol) || packet->kind == ORPHAN)
		return 0;
	struct session_key seen = key_of(pod, packet, OUT);
	struct session *found, *real;
	struct translation back;
	__u32 how = true;

	seen.whose |= ALIAS;
	if ((found = find(&seen))) {
		back = found->other;
		real = session_at(pod, packet, &back);
		bool is_tcp = packet->protocol == IPPROTO_TCP;

		// Open TCP stays with an endpoint that is leaving, and all else moves on.
		if (real && is_of(real, packet) && !(packet->opens && real->state > ANSWERED) &&
		    ((is_tcp && !packet->opens) || still_serves(packet, &back)))
			goto chosen;
		bpf_map_delete_elem(&lasting_1, &seen);
		bpf_map_delete_elem(&brief_1, &seen);
	}
	back = (struct translation){ packet->to, packet->from_port, packet->to_port };
	found = session_at(pod, packet, &back);
	// What has gone unanswered may have been sent before its front had an endpoint.
	if (packet->kind == ERROR ||
	    (found && !found->other.is_set && !packet->opens &&
	     (found->state != OPENING || found->generation == all->generation)))
		return 0;
	if (!choose(pod, packet, &back) &&
	    !(found && found->other.is_set && found->state != CLOSED))
		return 0;

	// The pod's kernel may use one port towards two fronts of one endpoint, or towards
	// a front and the endpoint itself.
	back.own_port = packet->from_port;
	how = JUST_CHOSEN;
	for (int tries = 0; tries < PORT_TRIES && packet->protocol != IPPROTO_SCTP; tries++) {
		real = session_at(pod, packet, &back);
		if (!real || (real->state == CLOSED && packet->opens) || is_of(real, packet))
			break;
		back.own_port = bpf_htons(FIRST_EPHEMERAL | bpf_get_prandom_u32());
	}
chosen:
	packet->front = (struct translation){ packet->to, packet->from_port, packet->to_port, how };
	return rewrite(skb, packet, &back);
}

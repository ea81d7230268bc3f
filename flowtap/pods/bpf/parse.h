// Read a frame into a `struct packet`.

enum { FIN = 1, SYN = 2, RST = 4, ACK = 16 };
enum { FRAGMENT = 1, LATER = 2 };
enum { MOST_HEADERS = 8 };
enum { ROUTER_ADVERTISEMENT = 134, SOLICITATION, ADVERTISEMENT, ROUTER_REDIRECT };

// What the IP headers at some offset say.
struct network {
	struct address source, destination;
	__u32 transport, end, id;
	__u8 protocol, fragment, tos, ttl;
};

INLINE bool read_ipv4(struct __sk_buff *skb, __u32 at, struct network *network)
{
	struct iphdr ip;

	if (bpf_skb_load_bytes(skb, at, &ip, sizeof(ip)) || ip.ihl < 5)
		return false;
	*network = (struct network){
		.source = mapped(ip.saddr),
		.destination = mapped(ip.daddr),
		.transport = at + ip.ihl * 4,
		.end = at + bpf_ntohs(ip.tot_len),
		.id = ip.id,
		.protocol = ip.protocol,
		.tos = ip.tos,
		.ttl = ip.ttl,
	};
	if (ip.frag_off & bpf_htons(0x3fff))
		network->fragment = ip.frag_off & bpf_htons(0x1fff) ? FRAGMENT | LATER : FRAGMENT;
	return true;
}

APART int read_ipv6(struct __sk_buff *skb, __u32 at, struct network *network)
{
	struct {
		__u8 next, length;
		__be16 offset;
		__u32 id;
	} extension;
	__u8 head[8];

	if (!network || bpf_skb_load_bytes(skb, at, head, sizeof(head)) ||
	    bpf_skb_load_bytes(skb, at + sizeof(head), network, 2 * sizeof(struct address)))
		return false;
	// It would pass for the IPv4 address that it holds.
	if (is_ipv4(&network->source) || is_ipv4(&network->destination))
		return false;
	network->transport = at + sizeof(struct ipv6hdr);
	network->end = network->transport + (head[4] << 8 | head[5]);
	network->protocol = head[6];
	network->tos = head[0] << 4 | head[1] >> 4;
	network->ttl = head[7];
	network->fragment = 0;
	for (int count = 0; count < MOST_HEADERS; count++) {
		__u8 kind = network->protocol;

		if (kind != IPPROTO_HOPOPTS && kind != IPPROTO_ROUTING &&
		    kind != IPPROTO_DSTOPTS && kind != IPPROTO_FRAGMENT)
			return true;
		if (bpf_skb_load_bytes(skb, network->transport, &extension, sizeof(extension)))
			return false;
		network->protocol = extension.next;
		if (kind != IPPROTO_FRAGMENT) {
			network->transport += 8 * (extension.length + 1);
			continue;
		}
		if (network->fragment)
			return false;
		network->transport += sizeof(extension);
		network->id = extension.id;
		network->fragment = FRAGMENT;
		if (extension.offset & bpf_htons(0xfff8)) {
			network->fragment |= LATER;
			return true;
		}
	}
	return false;
}

INLINE bool has_ports(__u8 protocol)
{
	return protocol == IPPROTO_TCP || protocol == IPPROTO_UDP || protocol == IPPROTO_SCTP;
}

INLINE __u8 icmp_of(const struct packet *packet)
{
	return packet->is_ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP;
}

INLINE int read_quoted(struct __sk_buff *skb, struct packet *packet)
{
	struct network quoted = {};
	__be16 words[4];

	packet->quoted = packet->transport + 8;
	if (!(packet->is_ipv6 ? read_ipv6(skb, packet->quoted, &quoted) :
				read_ipv4(skb, packet->quoted, &quoted)) ||
	    bpf_skb_load_bytes(skb, quoted.transport, words, sizeof(words)) ||
	    !same(&quoted.source, &packet->to))
		return BAD;
	packet->from = quoted.destination;
	packet->protocol = quoted.protocol;
	packet->quoted_transport = quoted.transport;
	if (has_ports(quoted.protocol)) {
		packet->from_port = words[1];
		packet->to_port = words[0];
	} else if (quoted.protocol == icmp_of(packet)) {
		packet->to_port = words[2];
	}
	return ERROR;
}

// Returns the packet's kind. A ping's id stands for its client's port.
APART int read_icmp(struct __sk_buff *skb, struct packet *packet)
{
	struct {
		__u8 type, code;
		__be16 checksum, id, sequence;
	} icmp;

	if (!packet || bpf_skb_load_bytes(skb, packet->transport, &icmp, sizeof(icmp)))
		return BAD;
	bool is_ipv6 = packet->is_ipv6;

	packet->header.source_port = bpf_htons(icmp.type);
	packet->header.destination_port = bpf_htons(icmp.code);
	if (icmp.type == (is_ipv6 ? 129 : 0)) {
		packet->to_port = icmp.id;
		return PLAIN;
	}
	if (icmp.type == (is_ipv6 ? 128 : 8)) {
		packet->from_port = icmp.id;
		packet->opens = true;
		return PLAIN;
	}
	if (packet->header.fragment)
		return BAD;
	if (is_ipv6 ? icmp.type < 128 : icmp.type == 3 || icmp.type == 11 || icmp.type == 12)
		return read_quoted(skb, packet);
	if (icmp.type == (is_ipv6 ? ROUTER_REDIRECT : 5)) {
		packet->is_from_router = true;
		return BAD;
	}
	if (is_ipv6 && (icmp.type == SOLICITATION || icmp.type == ADVERTISEMENT)) {
		struct address target;

		if (bpf_skb_load_bytes(skb, packet->transport + 8, &target, sizeof(target)) ||
		    is_ipv4(&target))
			return BAD;
		if (icmp.type == SOLICITATION)
			packet->to = target;
		else
			packet->from = target;
		return DISCOVERY;
	}
	if (is_ipv6 && ((icmp.type >= 130 && icmp.type <= 134) || icmp.type == 143)) {
		packet->is_from_router = icmp.type == 130 || icmp.type == ROUTER_ADVERTISEMENT;
		return HOUSEKEEPING;
	}
	packet->opens = true;
	return PLAIN;
}

// A first fragment leaves its ports for the later ones. Only those that arrive at the
// same device find them, so one sender cannot lend or take another's.
APART int follow_fragments(struct __sk_buff *skb, struct packet *packet, __u32 id)
{
	if (!packet)
		return BAD;
	struct session_key key = { packet->from, packet->to, id >> 16, id, skb->ifindex };
	__u32 *known, ports = packet->from_port << 16 | packet->to_port;

	if (!(packet->header.fragment & LATER))
		return bpf_map_update_elem(&fragments_1, &key, &ports, BPF_ANY) ? BAD : PLAIN;
	known = bpf_map_lookup_elem(&fragments_1, &key);
	if (!known)
		return ORPHAN;
	packet->from_port = *known >> 16;
	packet->to_port = *known;
	return PLAIN;
}

INLINE int read_arp(struct __sk_buff *skb, struct packet *packet)
{
	struct __attribute__((packed)) {
		__be16 hardware, protocol;
		__u8 hardware_length, protocol_length;
		__be16 operation;
		__u8 sender_mac[ETH_ALEN];
		__be32 sender;
		__u8 target_mac[ETH_ALEN];
		__be32 target;
	} arp;

	if (bpf_skb_load_bytes(skb, ETH_HLEN, &arp, sizeof(arp)) ||
	    arp.hardware_length != ETH_ALEN || arp.protocol_length != 4)
		return BAD;
	packet->header.source = packet->from = mapped(arp.sender);
	packet->header.destination = packet->to = mapped(arp.target);
	packet->header.source_port = arp.operation;
	return DISCOVERY;
}

INLINE bool is_dhcp(struct packet *packet)
{
	__be16 client = packet->is_ipv6 ? bpf_htons(546) : bpf_htons(68);
	__be16 server = packet->is_ipv6 ? bpf_htons(547) : bpf_htons(67);

	packet->is_from_router = packet->from_port == server && packet->to_port == client;
	return packet->is_from_router ||
	       (packet->from_port == client && packet->to_port == server);
}

// Returns the packet's kind.
INLINE int read_frame(struct __sk_buff *skb, struct packet *packet)
{
	struct header *header = &packet->header;
	struct network network = {};
	__be16 words[7];
	int kind = PLAIN;

	header->type = skb->protocol;
	if (skb->vlan_present)
		return BAD;
	if (header->type == bpf_htons(ETH_P_ARP))
		return read_arp(skb, packet);
	packet->is_ipv6 = header->type == bpf_htons(ETH_P_IPV6);
	if (header->type == bpf_htons(ETH_P_IP) ?
		    !read_ipv4(skb, ETH_HLEN, &network) :
		    !packet->is_ipv6 || !read_ipv6(skb, ETH_HLEN, &network))
		return BAD;
	header->source = packet->from = network.source;
	header->destination = packet->to = network.destination;
	header->protocol = packet->protocol = network.protocol;
	header->fragment = network.fragment;
	header->tos = network.tos;
	header->ttl = network.ttl;
	packet->transport = network.transport;
	if (network.fragment & LATER)
		return follow_fragments(skb, packet, network.id);

	__u32 needed = network.protocol == IPPROTO_TCP ? sizeof(words) : 8;

	// Or its next fragment would bring what has been judged from the frame's padding.
	if (network.fragment && network.transport + needed > network.end)
		return BAD;
	if (has_ports(network.protocol)) {
		words[6] = 0;
		if (bpf_skb_load_bytes(skb, network.transport, words, needed))
			return BAD;
		header->source_port = packet->from_port = words[0];
		header->destination_port = packet->to_port = words[1];
		header->tcp_flags = words[6] & bpf_htons(0xfff);
		packet->opens = (words[6] & bpf_htons(SYN | ACK)) == bpf_htons(SYN);
		if (network.protocol == IPPROTO_UDP && !network.fragment && is_dhcp(packet))
			return HOUSEKEEPING;
	} else if (network.protocol == icmp_of(packet)) {
		kind = read_icmp(skb, packet);
	} else if (network.protocol == IPPROTO_IGMP && !packet->is_ipv6 &&
		   bpf_ntohl(network.destination.words[3]) >> 28 == 0xe) {
		return HOUSEKEEPING;
	}
	return network.fragment && kind == PLAIN ? follow_fragments(skb, packet, network.id) :
						   kind;
}

// Only one program runs on a processor at a time, since a device queues what it receives.
INLINE struct packet *parse(struct __sk_buff *skb)
{
	__u32 first = 0;
	struct packet *read = bpf_map_lookup_elem(&packet, &first);

	if (read) {
		*read = (struct packet){};
		read->kind = read_frame(skb, read);
	}
	return read;
}

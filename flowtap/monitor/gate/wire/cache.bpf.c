// The gate's flow cache. It holds no policy: Python judges a flow's first frames, and
// then enters it here, either to pass or as a stream. cache.py has the other side of
// each structure, and docs/explanation/gate.rst the whole path.
//
//   interface -> from_wire -> sort -+-> interface          a flow that passes
//                                   +-> a stand-in socket  a stream
//                                   '-> a project's lane   all else, for Python
//   a stand-in socket -> from_stack -> interface
//
// A stream's two sockets go on with the sequence numbers of the real ends. They have
// IPv4 addresses and ports of the gate's own, so projects may share theirs.

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/pkt_cls.h>
#include <stdbool.h>
#include <stddef.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define INLINE static __always_inline
#define AFTER(a, b) ((__s32)((a) - (b)) > 0)

enum { FIN = 1, SYN = 2, RST = 4, PSH = 8, ACK = 16, URG = 32 };
enum { TAGS = 4096, VLAN_ID = TAGS - 1, TO_VM = 0x2000 };
enum { DONT_FRAGMENT = 0x4000, FRAGMENT = 0x3fff };
// A frame for Python has its queue as its mark. A project has two, from 2 * lane.
enum { PROBES = 1, COPIES = 1 };
// What Zeek sees of a flow that passes.
enum { SHOW_NOTHING, SHOW_ALL, SHOW_SAMPLES };
enum { SAMPLE_MILLISECONDS = 400 };
// About what the kernel keeps for a segment besides its payload.
enum { SEGMENT_BYTES = 768 };
// A handshake or a part of a TLS record is acknowledged, though none of it has gone on.
enum { TUNNEL_SLACK = 18 << 10 };
// So its sender may be more than a window ahead of the receiver. A firewall that sees
// both legs drops a repeated segment which lies further back than any window it saw.
// A tunnel therefore shows twice this window in its handshake, and later keeps to it.
enum { TUNNEL_WINDOW = 0x7fff };

struct settings {
	__u64 lease; // Nothing passes after this time, so nothing outlives the gate.
	__u32 wire, stack, side; // Indexes of the return interface and the veth pair.
	__u32 network; // The stand-ins' /16.
	__u32 takes_probes;
	__be16 port, probe_type;
	__u8 probe_source[8];
};

// Kernel memory. Python raises the limits by what streams held when it removed them.
struct share {
	__s64 held, limit, ceiling;
};

struct tag {
	struct share share;
	__u64 packets, bytes, crowded;
	__u32 lane; // 0 if the tag is not this gate's.
	__u32 epoch; // Changes with the rules.
};

// The same for both directions. "Own" is the VM's.
struct key {
	__be32 own[4], peer[4];
	__be16 own_port, peer_port, tag, inner_vlan;
	__u8 protocol, is_ipv6, unused[2];
};

// What else a real end puts in its frames.
struct envelope {
	__u8 macs[2 * ETH_ALEN];
	__be16 tci, inner_type, inner_tci;
	__u8 hops, dont_fragment;
	__be32 first_word;
};

struct end {
	__u32 next, ack; // Past the last that it has sent, and what it has acknowledged.
	__u32 sent, told; // The same, of what has gone on in its name.
	__u16 window, widest; // In its own scale.
	__u16 heard;
	__u16 shown; // How often a tunnel has shown the widest window in its name.
	// The cost of its unacknowledged segments: those that came before `mark` was
	// taken, and the others.
	__u32 mark, older, newer;
	// The cost of those that came while a share was full, and where they end.
	__u32 awaited, awaited_end;
	union {
		__u32 sampled; // Of a flow that passes.
		__u32 taken; // What the socket that speaks in its name has received.
	};
	struct envelope envelope;
};

struct flow {
	struct bpf_spin_lock lock;
	__u32 stream; // 0 if it passes. Else the id of the socket that talks to the VM.
	__u32 epoch, shown;
	__u32 reach; // How far a stream's sender may be ahead of its receiver.
	__u32 unused;
	__u64 seen;
	struct end ends[2]; // The VM, and its peer.
};

// Where the gate ends TLS, each leg has bytes of its own. For each end, this is how many
// more the gate has read from the other than it has written to this one.
struct skews {
	__u32 of[2];
};

struct tcp {
	__be32 ports, seq, ack;
	__u8 words, flags;
	__be16 window, checksum, urgent;
};

struct frame {
	struct key key;
	struct tcp tcp;
	struct envelope envelope;
	__u32 transport, length, payload; // `length` is that behind the IP header.
	bool inbound;
};

#define SHARED_ARRAY(name, of, entries) \
	struct { \
		__uint(type, BPF_MAP_TYPE_ARRAY); \
		__uint(map_flags, BPF_F_MMAPABLE); \
		__uint(max_entries, entries); \
		__type(key, __u32); \
		__type(value, of); \
	} name SEC(".maps")
#define HASH(name, by, of) \
	struct { \
		__uint(type, BPF_MAP_TYPE_HASH); \
		__uint(map_flags, BPF_F_NO_PREALLOC); \
		__uint(max_entries, 1); \
		__type(key, by); \
		__type(value, of); \
	} name SEC(".maps")

SHARED_ARRAY(settings, struct settings, 1);
SHARED_ARRAY(tags, struct tag, TAGS);
SHARED_ARRAY(lanes, struct share, TAGS);
HASH(flows, struct key, struct flow);
HASH(streams, __u32, struct key);
HASH(tunnels, __u32, struct skews);

INLINE void *at(void *array, __u32 index)
{
	return bpf_map_lookup_elem(array, &index);
}

INLINE bool is_probe(struct __sk_buff *skb, struct settings *gate)
{
	__u64 source = 0;

	return skb->protocol == gate->probe_type &&
	       !bpf_skb_load_bytes(skb, ETH_ALEN, &source, ETH_ALEN) &&
	       source == *(__u64 *)gate->probe_source;
}

// False for all that is not plain: Python has the last word on options, fragments,
// extension headers, ICMP and lengths that do not fit.
INLINE bool parse(struct __sk_buff *skb, struct frame *frame)
{
	struct envelope *envelope = &frame->envelope;
	struct key *key = &frame->key;
	__be32 *from, *to;
	__be16 link[9];
	__u32 network = ETH_HLEN;

	if (bpf_skb_load_bytes(skb, 0, link, sizeof(link)))
		return false;
	__builtin_memcpy(envelope->macs, link, sizeof(envelope->macs));
	envelope->tci = bpf_htons(skb->vlan_tci);
	key->tag = bpf_htons(skb->vlan_tci & VLAN_ID);
	frame->inbound = skb->vlan_tci & TO_VM;
	from = frame->inbound ? key->peer : key->own;
	to = frame->inbound ? key->own : key->peer;

	__be16 type = link[6];
	if (type == bpf_htons(ETH_P_8021Q) || type == bpf_htons(ETH_P_8021AD)) {
		envelope->inner_type = type;
		envelope->inner_tci = link[7];
		key->inner_vlan = link[7] & bpf_htons(VLAN_ID);
		type = link[8];
		network += 4;
	}

	if (type == bpf_htons(ETH_P_IP)) {
		struct iphdr ip;

		if (bpf_skb_load_bytes(skb, network, &ip, sizeof(ip)) ||
		    ip.version != 4 || ip.ihl != 5 || ip.frag_off & bpf_htons(FRAGMENT))
			return false;
		from[0] = ip.saddr;
		to[0] = ip.daddr;
		key->protocol = ip.protocol;
		envelope->first_word = *(__be32 *)&ip;
		envelope->hops = ip.ttl;
		envelope->dont_fragment = !!(ip.frag_off & bpf_htons(DONT_FRAGMENT));
		frame->transport = network + sizeof(ip);
		frame->length = (__u16)(bpf_ntohs(ip.tot_len) - sizeof(ip));
	} else if (type == bpf_htons(ETH_P_IPV6)) {
		struct ipv6hdr ip;

		if (bpf_skb_load_bytes(skb, network, &ip, sizeof(ip)) || ip.version != 6 ||
		    ip.nexthdr == IPPROTO_HOPOPTS || ip.nexthdr == IPPROTO_ROUTING ||
		    ip.nexthdr == IPPROTO_FRAGMENT || ip.nexthdr == IPPROTO_DSTOPTS)
			return false;
		__builtin_memcpy(from, &ip.saddr, sizeof(ip.saddr));
		__builtin_memcpy(to, &ip.daddr, sizeof(ip.daddr));
		key->protocol = ip.nexthdr;
		key->is_ipv6 = true;
		envelope->first_word = *(__be32 *)&ip;
		envelope->hops = ip.hop_limit;
		frame->transport = network + sizeof(ip);
		frame->length = bpf_ntohs(ip.payload_len);
	} else {
		return false;
	}

	// Segmenting would make payload of whatever follows the packet.
	__u32 end = frame->transport + frame->length;
	if (end > skb->len || (skb->gso_size && end != skb->len))
		return false;

	struct tcp *tcp = &frame->tcp;
	switch (key->protocol) {
	case IPPROTO_ICMP:
	case IPPROTO_ICMPV6:
		return false;
	case IPPROTO_TCP:
		if (bpf_skb_load_bytes(skb, frame->transport, tcp, sizeof(*tcp)))
			return false;
		__u32 header = (tcp->words >> 4) * 4;
		if (header < sizeof(*tcp) || header > frame->length)
			return false;
		frame->payload = frame->length - header;
		break;
	case IPPROTO_UDP:
	case IPPROTO_SCTP:
		if (frame->length < 8 ||
		    bpf_skb_load_bytes(skb, frame->transport, &tcp->ports, 4))
			return false;
	}
	__be16 source = tcp->ports, destination = tcp->ports >> 16;
	key->own_port = frame->inbound ? destination : source;
	key->peer_port = frame->inbound ? source : destination;
	return true;
}

// Changes a word of the TCP header that begins at `transport`.
INLINE void set_word(struct __sk_buff *skb, __u32 transport, __u32 field, __be32 from,
		     __be32 to)
{
	if (from == to)
		return;
	bpf_l4_csum_replace(skb, transport + offsetof(struct tcp, checksum), from, to, 4);
	bpf_skb_store_bytes(skb, transport + field, &to, sizeof(to), 0);
}

#define SET(skb, transport, field, from, to) \
	set_word(skb, transport, offsetof(struct tcp, field), from, to)

INLINE void set_window(struct __sk_buff *skb, __u32 transport, struct tcp *tcp,
		       __u16 window)
{
	__be32 word = *(__be32 *)&tcp->words;

	SET(skb, transport, words, word, (word & 0xffff) | bpf_htons(window) << 16);
}

// Gives a segment without a tag a new IPv4 header, whose checksum is filled in here.
INLINE long put_ipv4(struct __sk_buff *skb, struct iphdr *ip)
{
	__u32 sum = bpf_csum_diff(NULL, 0, (__be32 *)ip, sizeof(*ip), 0);

	sum = (sum & 0xffff) + (sum >> 16);
	ip->check = ~(sum + (sum >> 16));
	return bpf_skb_store_bytes(skb, ETH_HLEN, ip, sizeof(*ip), BPF_F_RECOMPUTE_CSUM);
}

INLINE long change_family(struct __sk_buff *skb, __be16 type)
{
	return bpf_skb_change_proto(skb, type, 0) ||
	       bpf_skb_store_bytes(skb, 2 * ETH_ALEN, &type, sizeof(type), 0);
}

INLINE int to_python(struct __sk_buff *skb, struct settings *gate, __u32 queue)
{
	skb->mark = queue;
	return bpf_redirect(gate->side, BPF_F_INGRESS);
}

INLINE int to_socket(struct __sk_buff *skb, struct settings *gate, struct frame *frame,
		     __u32 id)
{
	const __u32 transport = ETH_HLEN + sizeof(struct iphdr);
	struct iphdr ip = {
		.version = 4,
		.ihl = 5,
		.tot_len = bpf_htons(sizeof(ip) + frame->length),
		.ttl = 64,
		.protocol = IPPROTO_TCP,
		.saddr = bpf_htonl(gate->network | id >> 16),
		.daddr = bpf_htonl(gate->network | 1),
	};

	if (bpf_skb_vlan_pop(skb) || (frame->envelope.inner_type && bpf_skb_vlan_pop(skb)))
		return TC_ACT_SHOT;
	if (frame->key.is_ipv6 && change_family(skb, bpf_htons(ETH_P_IP)))
		return TC_ACT_SHOT;
	if (put_ipv4(skb, &ip))
		return TC_ACT_SHOT;
	__s64 moved = bpf_csum_diff(frame->key.own, 32, &ip.saddr, 8, 0);
	bpf_l4_csum_replace(skb, transport + offsetof(struct tcp, checksum), 0, moved,
			    BPF_F_PSEUDO_HDR);
	SET(skb, transport, ports, frame->tcp.ports, bpf_htons(id) | gate->port << 16);
	bpf_skb_change_type(skb, PACKET_HOST);
	return TC_ACT_OK;
}

INLINE int pass(struct __sk_buff *skb, struct settings *gate, struct tag *tag,
		struct frame *frame, struct flow *flow)
{
	struct end *sender = frame->inbound ? &flow->ends[1] : &flow->ends[0];

	if (flow->epoch != tag->epoch || frame->tcp.flags & (SYN | FIN | RST))
		return to_python(skb, gate, 2 * tag->lane);
	// A reset needs these numbers.
	__u32 next = bpf_ntohl(frame->tcp.seq) + frame->payload;
	if (!sender->heard || AFTER(next, sender->sent))
		sender->sent = next;
	sender->ack = bpf_ntohl(frame->tcp.ack);
	sender->heard = true;

	__u32 now = (flow->seen = bpf_ktime_get_ns()) / 1000000;
	if (flow->shown == SHOW_ALL ||
	    (flow->shown == SHOW_SAMPLES && now - sender->sampled > SAMPLE_MILLISECONDS)) {
		sender->sampled = now;
		skb->mark = 2 * tag->lane + COPIES;
		bpf_clone_redirect(skb, gate->side, BPF_F_INGRESS);
		skb->mark = 0;
	}
	return bpf_redirect(gate->wire, 0);
}

INLINE bool fits(struct share *share, __u32 cost)
{
	return share->held + cost <= share->limit;
}

// The gate keeps a byte from its arrival until the real receiver has acknowledged it.
INLINE __u32 release(struct end *end, __u32 ack)
{
	__u32 freed = AFTER(end->awaited_end, ack) ? 0 : end->awaited;

	end->awaited -= freed;
	if (AFTER(end->mark, ack))
		return freed;
	freed += end->older;
	end->older = end->newer;
	end->newer = 0;
	end->mark = end->next;
	if (!AFTER(end->next, ack)) {
		freed += end->older;
		end->older = 0;
	}
	return freed;
}

INLINE int read_stream(struct __sk_buff *skb, struct settings *gate, struct tag *tag,
		       struct frame *frame, struct flow *flow)
{
	struct end *sender = frame->inbound ? &flow->ends[1] : &flow->ends[0];
	struct end *receiver = frame->inbound ? &flow->ends[0] : &flow->ends[1];
	struct share *project = at(&lanes, tag->lane);
	struct tcp *tcp = &frame->tcp;
	__u32 seq = bpf_ntohl(tcp->seq), ack = bpf_ntohl(tcp->ack);
	__u32 next = seq + frame->payload + (tcp->flags & FIN);
	// What each has acknowledged, in the numbers of the other.
	__u32 arrived = receiver->ack, its_ack = ack;
	struct skews *skews = at(&tunnels, flow->stream);

	if (skews) {
		arrived += frame->inbound ? skews->of[0] : skews->of[1];
		its_ack += frame->inbound ? skews->of[1] : skews->of[0];
	}
	if (!project || (tcp->flags & (SYN | RST | URG | ACK)) != ACK ||
	    next - arrived + flow->reach > 2 * flow->reach ||
	    AFTER(ack, receiver->sent))
		return to_python(skb, gate, 2 * tag->lane);

	__u32 cost = 0;
	if (frame->payload && AFTER(next, arrived))
		cost = frame->payload + SEGMENT_BYTES;
	// Past the limit there is room only for what the receiver can acknowledge at once.
	// That room always comes free again, so streams with holes cannot block each other.
	bool is_full = cost && !(fits(&tag->share, cost) && fits(project, cost));
	if (is_full && (AFTER(seq, sender->awaited ? sender->awaited_end : arrived) ||
			tag->share.held > tag->share.ceiling || project->held > project->ceiling)) {
		tag->crowded++;
		return TC_ACT_SHOT;
	}

	__u16 window = bpf_ntohs(tcp->window);
	if (window > sender->widest)
		window = sender->widest;
	if (skews && window > TUNNEL_WINDOW)
		window = TUNNEL_WINDOW;
	__s64 change = cost;
	bool widens = window > sender->window;
	flow->seen = bpf_ktime_get_ns();
	bpf_spin_lock(&flow->lock);
	sender->heard = true;
	sender->envelope = frame->envelope;
	if (is_full && (!sender->awaited || AFTER(next, sender->awaited_end)))
		sender->awaited_end = next;
	if (is_full)
		sender->awaited += cost;
	else
		sender->newer += cost;
	if (next != seq && AFTER(next, sender->next))
		sender->next = next;
	if (!AFTER(sender->ack, ack)) {
		sender->ack = ack;
		sender->window = window;
		change -= release(receiver, its_ack);
	}
	bpf_spin_unlock(&flow->lock);
	if (change) {
		__sync_fetch_and_add(&tag->share.held, change);
		__sync_fetch_and_add(&project->held, change);
	}

	// The other end gets a bare ACK too, unless it is for the gate's own reply.
	bool goes_on = !AFTER(ack, receiver->next);
	if (skews) {
		its_ack += TUNNEL_SLACK;
		its_ack = AFTER(its_ack, sender->taken) ? sender->taken : its_ack;
		// Its options would have the numbers of the wrong leg.
		goes_on = frame->length == sizeof(*tcp) && (widens || AFTER(its_ack, sender->told));
	}
	if (next == seq && goes_on) {
		__be32 known = skews || AFTER(seq, sender->sent) ? bpf_htonl(sender->sent) : tcp->seq;

		sender->told = its_ack;
		set_window(skb, frame->transport, tcp, window);
		SET(skb, frame->transport, seq, tcp->seq, known);
		SET(skb, frame->transport, ack, tcp->ack, bpf_htonl(its_ack));
		bpf_clone_redirect(skb, gate->wire, 0);
		SET(skb, frame->transport, ack, bpf_htonl(its_ack), tcp->ack);
		SET(skb, frame->transport, seq, known, tcp->seq);
		tcp->window = bpf_htons(window);
	}
	if (skews)
		set_window(skb, frame->transport, tcp, window);
	return to_socket(skb, gate, frame, flow->stream | frame->inbound);
}

// At the interface's ingress. Several gates may be there, each for its own tags.
SEC("tc")
int from_wire(struct __sk_buff *skb)
{
	struct settings *gate = at(&settings, 0);
	struct tag *tag = at(&tags, skb->vlan_tci & VLAN_ID);

	if (!skb->vlan_present || !gate || !tag || bpf_ktime_get_ns() > gate->lease)
		return TC_ACT_UNSPEC;
	if (is_probe(skb, gate)) {
		if (!gate->takes_probes)
			return TC_ACT_UNSPEC;
	} else {
		if (!tag->lane)
			return TC_ACT_UNSPEC;
		__sync_fetch_and_add(&tag->packets, 1);
		__sync_fetch_and_add(&tag->bytes, skb->len + 4);
	}
	skb->mark = 0;
	// A sender can have its unfinished checksum written anywhere, such as over a port.
	// The side device finishes it before the frame is sorted. Linux checks the place
	// itself for a frame that is still to be segmented. Both ways join the same queue.
	if (skb->gso_size)
		return bpf_redirect(gate->stack, BPF_F_INGRESS);
	return bpf_redirect(gate->side, 0);
}

// At the stack device's ingress.
SEC("tc")
int sort(struct __sk_buff *skb)
{
	struct settings *gate = at(&settings, 0);
	struct tag *tag = at(&tags, skb->vlan_tci & VLAN_ID);
	struct frame frame = {};
	struct flow *flow;

	if (!gate || !tag)
		return TC_ACT_SHOT;
	if (!skb->vlan_present) {
		// Python's ICMP, for a socket.
		bpf_skb_change_type(skb, PACKET_HOST);
		return TC_ACT_OK;
	}
	if (is_probe(skb, gate))
		return to_python(skb, gate, PROBES);
	if (!parse(skb, &frame) || !(flow = bpf_map_lookup_elem(&flows, &frame.key)))
		return to_python(skb, gate, 2 * tag->lane);
	if (flow->stream)
		return read_stream(skb, gate, tag, &frame, flow);
	return pass(skb, gate, tag, &frame, flow);
}

INLINE int to_wire(struct __sk_buff *skb, struct settings *gate, struct iphdr *ip,
		   struct key *key, struct envelope *envelope, bool inbound)
{
	__be32 *from = inbound ? key->peer : key->own, *to = inbound ? key->own : key->peer;
	__u32 checksum = ETH_HLEN + sizeof(*ip) + offsetof(struct tcp, checksum);

	bpf_l4_csum_replace(skb, checksum, 0, bpf_csum_diff(&ip->saddr, 8, key->own, 32, 0),
			    BPF_F_PSEUDO_HDR);
	if (key->is_ipv6) {
		struct ipv6hdr six;

		*(__be32 *)&six = envelope->first_word;
		six.payload_len = bpf_htons(bpf_ntohs(ip->tot_len) - sizeof(*ip));
		six.nexthdr = IPPROTO_TCP;
		six.hop_limit = envelope->hops;
		__builtin_memcpy(&six.saddr, from, sizeof(six.saddr));
		__builtin_memcpy(&six.daddr, to, sizeof(six.daddr));
		if (change_family(skb, bpf_htons(ETH_P_IPV6)) ||
		    bpf_skb_store_bytes(skb, ETH_HLEN, &six, sizeof(six), 0))
			return TC_ACT_STOLEN;
	} else {
		ip->tos = bpf_ntohl(envelope->first_word) >> 16;
		ip->frag_off = envelope->dont_fragment ? bpf_htons(DONT_FRAGMENT) : 0;
		ip->ttl = envelope->hops;
		ip->check = 0;
		ip->saddr = from[0];
		ip->daddr = to[0];
		if (put_ipv4(skb, ip))
			return TC_ACT_STOLEN;
	}
	if (bpf_skb_store_bytes(skb, 0, envelope->macs, sizeof(envelope->macs), 0) ||
	    (envelope->inner_type &&
	     bpf_skb_vlan_push(skb, envelope->inner_type, bpf_ntohs(envelope->inner_tci))) ||
	    bpf_skb_vlan_push(skb, bpf_htons(ETH_P_8021Q), bpf_ntohs(envelope->tci)))
		return TC_ACT_STOLEN;
	return bpf_redirect(gate->wire, 0);
}

// At the stack device's egress. No end is told more than the other has said, so
// conntrack sees one conversation, and the ends can go on without the gate.
// A socket's reset never leaves, so the ends do not hear of the gate's death.
// What must not leave is stolen, since a socket takes a drop for congestion.
SEC("tc")
int from_stack(struct __sk_buff *skb)
{
	const __u32 transport = ETH_HLEN + sizeof(struct iphdr);
	struct settings *gate = at(&settings, 0);
	struct iphdr ip;
	struct tcp tcp;

	if (!gate || skb->protocol != bpf_htons(ETH_P_IP) ||
	    bpf_skb_load_bytes(skb, ETH_HLEN, &ip, sizeof(ip)) ||
	    bpf_skb_load_bytes(skb, transport, &tcp, sizeof(tcp)) ||
	    ip.protocol != IPPROTO_TCP || (tcp.flags & (SYN | RST | ACK)) != ACK)
		return TC_ACT_STOLEN;

	__u32 id = bpf_ntohl(ip.daddr) << 16 | bpf_ntohs(tcp.ports >> 16);
	struct key *key = at(&streams, id & ~1);
	struct flow *flow = key ? bpf_map_lookup_elem(&flows, key) : NULL;
	if (!flow || flow->stream != (id & ~1))
		return TC_ACT_STOLEN;

	bool inbound = !(id & 1);
	struct end *sender = inbound ? &flow->ends[1] : &flow->ends[0];
	__u32 length = bpf_ntohs(ip.tot_len) - sizeof(ip), ack = bpf_ntohl(tcp.ack);
	__u32 next = bpf_ntohl(tcp.seq) + length - (tcp.words >> 4) * 4 + (tcp.flags & FIN);

	struct skews *skews = at(&tunnels, flow->stream);
	__u32 most = sender->ack;

	if (skews)
		most += (inbound ? skews->of[1] : skews->of[0]) + TUNNEL_SLACK;
	sender->taken = ack;
	if (AFTER(ack, most)) {
		ack = most;
		// It would look like a duplicate, and so like a loss.
		if (tcp.flags == ACK && length == sizeof(tcp) && next == sender->sent &&
		    ack == sender->told)
			return TC_ACT_STOLEN;
	}
	if (AFTER(next, sender->sent))
		sender->sent = next;
	sender->told = ack;
	__u16 window = sender->window;
	if (skews && sender->shown < 2) {
		sender->shown++;
		window = 2 * TUNNEL_WINDOW;
	}

	__be16 from = inbound ? key->peer_port : key->own_port;
	__be16 to = inbound ? key->own_port : key->peer_port;
	SET(skb, transport, ports, tcp.ports, from | to << 16);
	SET(skb, transport, ack, tcp.ack, bpf_htonl(ack));
	set_window(skb, transport, &tcp, window);
	return to_wire(skb, gate, &ip, key, &sender->envelope, inbound);
}

char source_digest[] SEC("digest") = SOURCE_DIGEST;
// The helpers that it calls are open to every licence.
char licence[] SEC("license") = "Apache-2.0";

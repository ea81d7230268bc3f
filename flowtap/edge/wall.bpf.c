// The edge's wire. What comes from outside passes if a rule admits it, or if it answers
// what went out. layout.py has the other side of each structure, and
// docs/explanation/edge.rst the reasons.
//
//   destination -> its record -> runs of sorted rules -> the flows that it has opened
//
// Only what goes out makes state. Where the wire cannot tell, it lets a packet pass.

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define INLINE static __always_inline
// The verifier checks a global function once, and not in every path that leads to it.
// But where the kernel guards against speculation, each return costs as much as a lookup.
// So the first few steps of a search are inline, and only the rest is apart.
#define APART __attribute__((noinline))
#define SECONDS 1000000000ULL
#define GOLDEN 0x9e3779b97f4a7c15ULL
#define MAPPED bpf_htonl(0xffff)

enum { FIN = 1, SYN = 2, RST = 4, ACK = 16 };
enum { PROJECTS = 1 << 16, EVERYBODY = PROJECTS - 1, CPUS = 4096, SAMPLES = 1 << 14 };
enum { CENSUS_BITS = 18 };
enum { NEAR_PROBES = 4, NEAR_RUNS = 4, NEAR_STEPS = 4, UNDECIDED = -2 };
enum { MOST_PROBES = 512, MOST_RUNS = 10 * 129, MOST_HEADERS = 8 };
// A packet's protocol or port, where a fragment or a long chain of headers hides it.
enum { UNKNOWN = 1 << 16 };
enum { PLAIN, QUERY, ANSWER, ERROR, HOUSEKEEPING, SOLICITATION };
enum { ADMITTED, REPLY, DOUBTED, UNGUARDED, OUTBOUND, DENIED, BLOCKED, VACANT, OUTCOMES };
// What `match` returns, beside the length of an admitting rule's source plus one.
enum { NO_RULE = 0, BLOCK = -1 };
// In seconds. None is shorter than in Linux's connection tracker or Open vSwitch's.
enum { CLOSED_LIFE = 120, HALF_CLOSED_LIFE = 900, OTHER_LIFE = 600, PEER_LIFE = 180 };

struct settings {
	__u64 seed;
	__u64 lease; // After this time the rules count as stale, and only blocks apply.
	__u32 slots, inside, outside;
	__u32 enforcing, vlan_id;
	__u32 sees_half; // Replies may answer what went out through another wire.
	__u32 tcp_life, udp_life, doubt_rate, sample_below;
	__u32 reserve, ceiling; // Of one project's flows.
	__u32 spare; // How many flows there may be before only reserves count.
	__u32 unused;
};

// IPv4 addresses are mapped into IPv6, here and in all that follows.
struct record {
	__be32 address[4];
	// Where its rules begin, and above that a Bloom filter of their sources. It is
	// one word, so that they change at one instant. 0 in a slot that was never used.
	__u64 rules;
	__u16 project, kind;
	__u32 denied;
};

enum { IN_USE, UNALLOCATED, FOREIGN };

struct prefix {
	__u32 length;
	__be32 address[4];
};

// Rules lie in cells: a run, its entries in ascending order, the next run. Blocks come
// first. An IPv4 entry is one cell: source, first port, last port. An IPv6 entry is
// three: the source's halves, and the ports. Where a run has no protocol, its "ports"
// are the numbers of protocols.
struct run {
	__u8 protocol, length, blocks, is_last;
	__u32 count;
};

struct project {
	__u64 name; // Only for the daemon.
	__s64 flows;
	__u64 since; // Flows that are older than this may be missing. 0 if none is.
	__u64 full_at; // When a flow last found no room.
	__u32 second, doubted;
};

// A flow with `is_peer` stands for all between two addresses, for their fragments.
struct flow_key {
	__be32 own[4], peer[4];
	__u16 own_port, peer_port;
	__u8 protocol, is_peer, unused[2];
};

struct flow {
	__u64 seen;
	__u32 life;
	__u32 ack; // The last that went out.
	__u16 project;
	__u8 own_ended, peer_ended, unused[4];
};

struct tally {
	__u64 packets[OUTCOMES], dropped, unlearned, samples[2];
	__u64 allowance; // So many more denials are all sampled. The daemon renews it.
	__u64 unused[3];
};

struct sample {
	__be32 own[4], peer[4];
	__u32 protocol, port;
	__u32 length, is_fresh;
};

struct packet {
	__be32 source[4], destination[4];
	__u32 protocol;
	// For ICMP, both are the type and the code.
	__u32 source_port, destination_port;
	__u32 seq, ack;
	__u32 payload;
	__u16 id;
	__u8 is_ipv6, kind, flags;
};

// What rules are asked about.
struct question {
	__u64 source[2]; // In the host's order. An IPv4 address is at the top.
	__u32 protocol, port, is_ipv6;
};

#define MAP(name, kind, key_type, value_type, entries, flags) \
	struct {                                              \
		__uint(type, BPF_MAP_TYPE_##kind);            \
		__type(key, key_type);                        \
		__type(value, value_type);                    \
		__uint(max_entries, entries);                 \
		__uint(map_flags, flags);                     \
	} name SEC(".maps")

MAP(settings, ARRAY, __u32, struct settings, 1, BPF_F_MMAPABLE);
MAP(records, ARRAY, __u32, struct record, 1, BPF_F_MMAPABLE);
MAP(prefixes, LPM_TRIE, struct prefix, struct record, 1 << 24, BPF_F_NO_PREALLOC);
MAP(cells, ARRAY, __u32, __u64, 1, BPF_F_MMAPABLE);
// A new program takes these over from the old. Raise the number if a layout changes.
MAP(flows_1, HASH, struct flow_key, struct flow, 1, BPF_F_NO_PREALLOC);
MAP(census_1, ARRAY, __u32, __u32, 1 << CENSUS_BITS, 0);
MAP(projects_1, ARRAY, __u32, struct project, PROJECTS, BPF_F_MMAPABLE);
MAP(tallies_1, ARRAY, __u32, struct tally, CPUS, BPF_F_MMAPABLE);
MAP(samples_1, ARRAY, __u32, struct sample, 2 * SAMPLES, BPF_F_MMAPABLE);

const char source_digest[] SEC("digest") = SOURCE_DIGEST;
char licence[] SEC("license") = "Apache-2.0";

INLINE void *element(void *map, __u32 index)
{
	return bpf_map_lookup_elem(map, &index);
}

INLINE void copy(__be32 *to, const __be32 *from)
{
	__builtin_memcpy(to, from, 16);
}

INLINE bool same(const __be32 *a, const __be32 *b)
{
	return !((a[0] ^ b[0]) | (a[1] ^ b[1]) | (a[2] ^ b[2]) | (a[3] ^ b[3]));
}

INLINE __u64 half(const __be32 *words)
{
	return (__u64)bpf_ntohl(words[0]) << 32 | bpf_ntohl(words[1]);
}

// Reading packets

INLINE void *bytes_at(struct xdp_md *frame, __u64 offset, __u32 size)
{
	void *start = (void *)(long)frame->data;

	asm volatile("" : "+r"(offset));
	if (offset > 0x7fff)
		return NULL;
	start += offset;
	asm volatile("" : "+r"(start));
	return start + size > (void *)(long)frame->data_end ? NULL : start;
}

INLINE bool is_icmp(const struct packet *p)
{
	return p->protocol == (p->is_ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP);
}

INLINE __u8 kind_of_icmp(bool is_ipv6, __u8 type)
{
	if (!is_ipv6) {
		if (type == 8 || type == 13 || type == 15 || type == 17)
			return QUERY;
		if (type == 0 || type == 14 || type == 16 || type == 18)
			return ANSWER;
		return (type >= 3 && type <= 5) || type == 11 || type == 12 ? ERROR : PLAIN;
	}
	if (type == 128 || type == 139)
		return QUERY;
	if (type == 129 || type == 140)
		return ANSWER;
	if (type == 135)
		return SOLICITATION;
	if (type == 130 || type == 134 || type == 136 || type == 137)
		return HOUSEKEEPING;
	return type >= 1 && type <= 4 ? ERROR : PLAIN;
}

INLINE void read_transport(struct xdp_md *frame, __u32 at, struct packet *p)
{
	__be16 *words = bytes_at(frame, at, 8);

	p->payload = at + 8;
	if (!words)
		return;
	if (is_icmp(p)) {
		p->source_port = p->destination_port = bpf_ntohs(words[0]);
		p->id = words[2];
		p->kind = kind_of_icmp(p->is_ipv6, p->source_port >> 8);
		return;
	}
	if (p->protocol != IPPROTO_TCP && p->protocol != IPPROTO_UDP &&
	    p->protocol != IPPROTO_SCTP)
		return;
	p->source_port = bpf_ntohs(words[0]);
	p->destination_port = bpf_ntohs(words[1]);
	if (p->protocol == IPPROTO_UDP && p->source_port == (p->is_ipv6 ? 547 : 67) &&
	    p->destination_port == (p->is_ipv6 ? 546 : 68))
		p->kind = HOUSEKEEPING;
	if (p->protocol != IPPROTO_TCP)
		return;
	__be32 *tcp = bytes_at(frame, at, 14);

	if (tcp) {
		p->seq = bpf_ntohl(tcp[1]);
		p->ack = bpf_ntohl(tcp[2]);
		p->flags = ((__u8 *)tcp)[13];
	}
}

INLINE bool is_extension(__u32 next)
{
	return next == IPPROTO_HOPOPTS || next == IPPROTO_ROUTING ||
	       next == IPPROTO_FRAGMENT || next == IPPROTO_AH || next == IPPROTO_DSTOPTS;
}

INLINE bool read_ipv6(struct xdp_md *frame, __u32 at, struct packet *p)
{
	struct ipv6hdr *ip = bytes_at(frame, at, sizeof(*ip));
	bool is_later = false;

	if (!ip)
		return false;
	copy(p->source, ip->saddr.in6_u.u6_addr32);
	copy(p->destination, ip->daddr.in6_u.u6_addr32);
	p->protocol = ip->nexthdr;
	at += sizeof(*ip);
	for (int i = 0; i < MOST_HEADERS && !is_later && is_extension(p->protocol); i++) {
		__u8 *header = bytes_at(frame, at, 8);

		if (!header)
			break;
		if (p->protocol == IPPROTO_FRAGMENT) {
			is_later = header[2] || header[3] >> 3;
			at += 8;
		} else if (p->protocol == IPPROTO_AH) {
			at += 4 * header[1] + 8;
		} else {
			at += 8 * header[1] + 8;
		}
		p->protocol = header[0];
	}
	if (is_extension(p->protocol))
		p->protocol = UNKNOWN;
	if (is_later || p->protocol == UNKNOWN)
		p->source_port = p->destination_port = UNKNOWN;
	else
		read_transport(frame, at, p);
	return true;
}

INLINE bool read_ipv4(struct xdp_md *frame, __u32 at, struct packet *p)
{
	struct iphdr *ip = bytes_at(frame, at, sizeof(*ip));

	if (!ip)
		return false;
	p->source[2] = p->destination[2] = MAPPED;
	p->source[3] = ip->saddr;
	p->destination[3] = ip->daddr;
	p->protocol = ip->protocol;
	if (ip->frag_off & bpf_htons(0x1fff))
		p->source_port = p->destination_port = UNKNOWN;
	else
		read_transport(frame, at + 4 * ip->ihl, p);
	return true;
}

APART int read_any(struct xdp_md *frame, __u32 at, struct packet *p)
{
	return p && (p->is_ipv6 ? read_ipv6(frame, at, p) : read_ipv4(frame, at, p));
}

// `p` is blank but for `is_ipv6`. False if the frame is too short.
INLINE bool read_packet(struct xdp_md *frame, __u32 at, struct packet *p)
{
	return p->is_ipv6 ? read_any(frame, at, p) : read_ipv4(frame, at, p);
}

// The frame's type, or 0 if it belongs to another VLAN.
INLINE __u32 read_ethernet(struct xdp_md *frame, __u32 vlan_id, __u32 *at)
{
	__be16 *words = bytes_at(frame, 0, ETH_HLEN + 4);

	*at = ETH_HLEN;
	if (!words)
		return 0;
	if (words[6] != bpf_htons(ETH_P_8021Q))
		return bpf_ntohs(words[6]);
	__u32 tag = bpf_ntohs(words[7]) & 0xfff;

	*at += 4;
	return !tag || tag == vlan_id ? bpf_ntohs(words[8]) : 0;
}

// Rules

// The slot of an address that Neutron has allocated, or -1.
INLINE int probe(__u64 high, __u64 low, int most)
{
	struct settings *s = element(&settings, 0);

	if (!s)
		return -1;
	__u64 hash = (high ^ s->seed) * GOLDEN;

	hash = (hash ^ hash >> 32 ^ low) * GOLDEN;
	hash = (hash ^ hash >> 32) * GOLDEN;
	__u32 slot = (hash >> 32) * s->slots >> 32;

	for (int i = 0; i < most; i++, slot++) {
		struct record *r = element(&records, slot);

		if (!r)
			return -1;
		__u64 rules = *(volatile __u64 *)&r->rules, *key = (__u64 *)r->address;

		if (!rules)
			return -1;
		// The record of an address that is gone stays, but has no first cell.
		if (!((key[0] ^ high) | (key[1] ^ low)))
			return (__u32)rules ? slot : -1;
	}
	return UNDECIDED;
}

APART int probe_far(__u64 high, __u64 low)
{
	return probe(high, low, MOST_PROBES);
}

// NULL for an address that the edge does not guard.
INLINE struct record *record_of(const __be32 *address)
{
	__u64 high = (__u64)address[1] << 32 | address[0];
	__u64 low = (__u64)address[3] << 32 | address[2];
	int slot = probe(high, low, NEAR_PROBES);

	if (slot == UNDECIDED)
		slot = probe_far(high, low);
	if (slot >= 0)
		return element(&records, slot);
	struct prefix key = { .length = 128 };

	copy(key.address, address);
	struct record *r = bpf_map_lookup_elem(&prefixes, &key);

	return r && r->kind != FOREIGN ? r : NULL;
}

// 1 if a < b. It has no branch, which the CPU would mispredict half the time.
INLINE __u64 below(__u64 a, __u64 b)
{
	return ((~a & b) | (~(a ^ b) & (a - b))) >> 63;
}

// These return the last port of the last entry of this source that begins no later than
// `port`, or -1 if there is none.
INLINE int search_ipv4(__u32 at, __u32 count, __u64 source, __u32 port, int steps)
{
	__u64 bound = source | (__u64)port << 16 | 0xffff, *cell;

	for (int i = 0; i < steps && count > 1; i++) {
		__u32 step = count / 2;

		if (!(cell = element(&cells, at + step)))
			return -1;
		__u64 keeps = below(bound, *cell) - 1;

		asm volatile("" : "+r"(keeps));
		at += step & keeps;
		count -= step;
	}
	if (!(cell = element(&cells, at)) || *cell > bound || (*cell ^ source) >> 32)
		return -1;
	return *cell & 0xffff;
}

APART int search_ipv6(__u32 at, __u32 count, __u64 high, __u64 low, __u32 port)
{
	__u64 bound = (__u64)port << 16 | 0xffff;

	for (int i = 0; i < 32; i++) {
		__u32 step = count / 2, probe = at + 3 * step;
		__u64 *a = element(&cells, probe), *b = element(&cells, probe + 1);
		__u64 *ports = element(&cells, probe + 2);

		if (!a || !b || !ports)
			break;
		if (!step)
			return *a == high && *b == low && *ports <= bound ? *ports & 0xffff : -1;
		__u64 after = below(bound, *ports);

		after = below(low, *b) | (after & (1 ^ below(*b, low)));
		after = below(high, *a) | (after & (1 ^ below(*a, high)));
		asm volatile("" : "+r"(after));
		at += 3 * step & (after - 1);
		count -= step;
	}
	return -1;
}

INLINE __u64 top(__u64 word, int bits)
{
	return bits <= 0 ? 0 : bits >= 64 ? word : word & ~0ULL << (64 - bits);
}

// What the run at this cell says.
INLINE int match_run(struct run *run, __u32 at, struct question *q, bool is_ipv6, int steps)
{
	if (run->protocol && q->protocol != run->protocol && q->protocol != UNKNOWN)
		return NO_RULE;
	__u32 port = run->protocol ? q->port : q->protocol, start = port;

	// What is unknown is admitted if it might be, and blocked only if it must be.
	if (port == UNKNOWN) {
		if (run->blocks && run->protocol)
			return NO_RULE;
		start = run->blocks ? 0 : 0xffff;
		port = run->blocks ? 0xff : 0;
	}
	__u64 high = top(q->source[0], run->length);
	__u64 low = top(q->source[1], run->length - 64);
	int last = is_ipv6 ? search_ipv6(at + 1, run->count, high, low, start) :
			     search_ipv4(at + 1, run->count, high, start, steps);

	if (last < (int)port)
		return NO_RULE;
	return run->blocks ? BLOCK : run->length + 1;
}

APART int match_any_run(__u32 at, struct question *q)
{
	struct run *run = element(&cells, at);

	return run && q ? match_run(run, at, q, q->is_ipv6, 32) : NO_RULE;
}

APART int match_far(__u32 at, struct question *q)
{
	for (int i = 0; q && i < MOST_RUNS; i++) {
		struct run *run = element(&cells, at);
		int found = match_any_run(at, q);

		if (found || !run || run->is_last)
			return found;
		at += 1 + (q->is_ipv6 ? 3 : 1) * run->count;
	}
	return NO_RULE;
}

INLINE int match(__u64 rules, struct question *q, int near_runs)
{
	__u64 hash = (q->source[0] >> (q->is_ipv6 ? 16 : 40)) * GOLDEN;
	__u32 bits = 1U << (hash >> 59) | 1U << (hash >> 54 & 31), at = rules;

	if ((rules >> 32 & bits) != bits)
		return NO_RULE;
	// The next cache line is then fetched beside the first, and not after it.
	volatile __u64 *ahead = element(&cells, at + 8);

	if (ahead)
		(void)*ahead;
	for (int i = 0; i < near_runs && !q->is_ipv6; i++) {
		struct run *run = element(&cells, at);

		if (!run || run->count > 1 << NEAR_STEPS)
			break;
		int found = match_run(run, at, q, false, NEAR_STEPS);

		if (found || run->is_last)
			return found;
		at += 1 + run->count;
	}
	return match_far(at, q);
}

INLINE int ask(struct record *r, struct packet *p, const __be32 *peer, __u32 port,
	       int near_runs)
{
	struct question q = { .protocol = p->protocol, .port = port, .is_ipv6 = p->is_ipv6 };

	if (p->is_ipv6) {
		q.source[0] = half(peer);
		q.source[1] = half(peer + 2);
	} else {
		q.source[0] = (__u64)bpf_ntohl(peer[3]) << 32;
	}
	return match(*(volatile __u64 *)&r->rules, &q, near_runs);
}

// Flows

INLINE void key_of(struct flow_key *key, const struct packet *p, bool is_outbound)
{
	copy(key->own, is_outbound ? p->source : p->destination);
	copy(key->peer, is_outbound ? p->destination : p->source);
	if (p->source_port == UNKNOWN) {
		key->is_peer = true;
		return;
	}
	key->protocol = p->protocol;
	if (is_icmp(p)) {
		key->own_port = p->id;
		return;
	}
	key->own_port = is_outbound ? p->source_port : p->destination_port;
	key->peer_port = is_outbound ? p->destination_port : p->source_port;
}

INLINE struct flow_key peer_of(const struct flow_key *key)
{
	struct flow_key peer = { .is_peer = true };

	copy(peer.own, key->own);
	copy(peer.peer, key->peer);
	return peer;
}

// It counts the flows of all pairs of addresses with one hash. Where that is 0, as for
// most of a flood, the far slower table of flows need not be asked.
INLINE __u32 *census_of(const __be32 *own, const __be32 *peer)
{
	__u64 hash = 0;

	for (int i = 0; i < 4; i++)
		hash = (hash ^ ((__u64)own[i] << 32 | peer[i])) * GOLDEN;
	return element(&census_1, hash >> (64 - CENSUS_BITS));
}

INLINE struct flow *find_flow(const struct flow_key *key)
{
	__u32 *census = census_of(key->own, key->peer);

	return census && *census ? bpf_map_lookup_elem(&flows_1, key) : NULL;
}

INLINE bool is_live(const struct flow *flow, __u64 now)
{
	return flow && now <= flow->seen + flow->life * SECONDS;
}

INLINE __u32 life_of(const struct settings *s, const struct packet *p)
{
	if (p->protocol == IPPROTO_TCP)
		return s->tcp_life;
	if (p->protocol == IPPROTO_UDP || is_icmp(p) || s->udp_life > OTHER_LIFE)
		return s->udp_life;
	return OTHER_LIFE;
}

// Renew the flow, or add it if its project has room.
APART int remember(struct flow_key *key, __u32 number, __u32 life, __u64 now)
{
	struct project *project = element(&projects_1, number);
	struct project *all = element(&projects_1, EVERYBODY);
	struct settings *s = element(&settings, 0);
	struct flow new = { .seen = now, .life = life, .project = number }, *old;

	if (!key || !project || !all || !s)
		return false;
	if ((old = bpf_map_lookup_elem(&flows_1, key))) {
		old->seen = now;
		return true;
	}
	__u32 *census = census_of(key->own, key->peer);

	if (census && (project->flows < s->reserve ||
		       (project->flows < s->ceiling && all->flows < s->spare))) {
		if (!bpf_map_update_elem(&flows_1, key, &new, BPF_NOEXIST)) {
			__sync_fetch_and_add(census, 1);
			__sync_fetch_and_add(&project->flows, 1);
			__sync_fetch_and_add(&all->flows, 1);
			return true;
		}
		if (bpf_map_lookup_elem(&flows_1, key)) // Another CPU was quicker.
			return true;
	}
	project->full_at = now;
	return false;
}

INLINE void follow_tcp_out(struct flow *flow, struct packet *p, struct settings *s)
{
	if ((p->flags & (SYN | ACK)) == SYN) {
		flow->own_ended = flow->peer_ended = false;
		flow->life = CLOSED_LIFE;
		return;
	}
	flow->ack = p->ack;
	if (p->flags & (FIN | RST))
		flow->own_ended = true;
	if (p->flags & RST)
		flow->peer_ended = true;
	if (flow->own_ended)
		flow->life = flow->peer_ended ? CLOSED_LIFE : HALF_CLOSED_LIFE;
	else
		flow->life = s->tcp_life;
}

// Anybody can forge these, so a reset counts only if it is in sequence.
INLINE void follow_tcp_in(struct flow *flow, struct packet *p)
{
	if (p->flags & FIN)
		flow->peer_ended = true;
	if ((p->flags & FIN && flow->own_ended) || (p->flags & RST && p->seq == flow->ack))
		flow->life = CLOSED_LIFE;
}

// Whether the packet may answer a flow that this wire has missed.
INLINE bool is_in_doubt(struct settings *s, struct record *r, struct packet *p, __u64 now)
{
	struct project *project = element(&projects_1, r->project);
	__u32 second = now / SECONDS;

	if (!project || r->kind == UNALLOCATED)
		return false;
	// No flow would come of it, so a limit would starve honest ones.
	if (s->sees_half ||
	    (project->full_at && now < project->full_at + s->udp_life * SECONDS))
		return true;
	__u64 since = project->since > project->full_at ? project->since : project->full_at;

	if (!since || now >= since + life_of(s, p) * SECONDS)
		return false;
	if (project->second != second) {
		project->second = second;
		project->doubted = 0;
	}
	return project->doubted++ < s->doubt_rate;
}

// Samples

INLINE bool is_drawn(const struct settings *s, __u64 count)
{
	return count * GOLDEN >> 32 < s->sample_below;
}

// The first half of the array is for what rules admit, and the second for denials.
APART int take_sample(struct packet *p, __u32 is_outbound, __u32 length, __u32 is_denial)
{
	__u32 cpu = bpf_get_smp_processor_id();
	struct tally *tally = element(&tallies_1, cpu % CPUS);

	if (!p || !tally)
		return 0;
	__u64 taken = is_denial ? tally->samples[1]++ : tally->samples[0]++;
	__u32 place = ((cpu * GOLDEN >> 32) + taken) % SAMPLES;
	struct sample *sample = element(&samples_1, is_denial ? SAMPLES + place : place);

	if (!sample)
		return 0;
	copy(sample->own, is_outbound ? p->source : p->destination);
	copy(sample->peer, is_outbound ? p->destination : p->source);
	sample->protocol = p->protocol;
	sample->port = is_outbound ? p->source_port : p->destination_port;
	sample->length = length;
	*(volatile __u32 *)&sample->is_fresh = true;
	return 0;
}

// Inwards

// A sweep of the network must not turn into broadcasts inside.
INLINE __u32 judge_discovery(const __be32 *target)
{
	struct record *r = record_of(target);

	return r && r->kind == UNALLOCATED ? VACANT : UNGUARDED;
}

INLINE __u32 judge_arp(struct xdp_md *frame, __u32 at)
{
	__be16 *arp = bytes_at(frame, at, 28);
	__be32 target[4] = { 0, 0, MAPPED };

	if (!arp || arp[3] != bpf_htons(1))
		return UNGUARDED;
	// An announcement asks for nothing.
	if (arp[7] == arp[12] && arp[8] == arp[13])
		return UNGUARDED;
	target[3] = *(__be32 *)(arp + 12);
	return judge_discovery(target);
}

// An error belongs to the packet that it quotes, which must have gone out.
INLINE __u32 judge_error(struct xdp_md *frame, struct settings *s, struct record *r,
			 struct packet *p, __u64 now)
{
	struct packet quoted = { .is_ipv6 = p->is_ipv6 };
	struct flow_key key = {};

	if (!read_any(frame, p->payload, &quoted) || !same(quoted.source, p->destination))
		return DENIED;
	key_of(&key, &quoted, true);
	if (is_live(bpf_map_lookup_elem(&flows_1, &key), now))
		return REPLY;
	__u32 port = quoted.kind == ANSWER ? UNKNOWN : quoted.source_port;

	if (ask(r, &quoted, quoted.destination, port, 0) > 0)
		return REPLY;
	return is_in_doubt(s, r, &quoted, now) ? DOUBTED : DENIED;
}

INLINE __u32 judge_reply(struct settings *s, struct record *r, struct packet *p, __u64 now)
{
	struct flow_key key = {};
	struct flow *flow;

	if (is_icmp(p) && p->kind != ANSWER && p->source_port != UNKNOWN)
		return DENIED;
	key_of(&key, p, false);
	if (is_live(flow = find_flow(&key), now)) {
		flow->seen = now;
		follow_tcp_in(flow, p);
		return REPLY;
	}
	if ((p->flags & (SYN | ACK)) == SYN)
		return DENIED;
	return is_in_doubt(s, r, p, now) ? DOUBTED : DENIED;
}

INLINE __u32 judge(struct xdp_md *frame, struct settings *s, struct tally *tally,
		   __u64 *time)
{
	__u32 at, type = read_ethernet(frame, s->vlan_id, &at), outcome;
	struct packet p = { .is_ipv6 = type == ETH_P_IPV6 };

	if (type == ETH_P_ARP)
		return judge_arp(frame, at);
	if (type != ETH_P_IP && type != ETH_P_IPV6)
		return UNGUARDED;
	if (!read_packet(frame, at, &p))
		return DENIED;
	// It would be taken for an IPv4 address.
	if (p.is_ipv6 && !p.destination[0] && !p.destination[1] && p.destination[2] == MAPPED)
		return DENIED;
	if (p.kind == SOLICITATION) {
		__be32 *target = bytes_at(frame, p.payload, 16);

		if (target && judge_discovery(target) == VACANT)
			return VACANT;
	}
	struct record *r = record_of(p.destination);

	if (!r)
		return UNGUARDED;
	int found = ask(r, &p, p.source, p.destination_port, NEAR_RUNS);

	if (found > 0 && !(p.flags & (FIN | RST))) {
		if (is_drawn(s, tally->packets[ADMITTED]))
			take_sample(&p, false, found - 1, false);
		return ADMITTED;
	}
	if (found > 0) {
		struct flow_key key = {};

		key_of(&key, &p, false);
		struct flow *flow = bpf_map_lookup_elem(&flows_1, &key);

		if (flow)
			follow_tcp_in(flow, &p);
		return ADMITTED;
	}
	// Not even a block may cut an address off from its own router.
	if (p.kind >= HOUSEKEEPING && r->kind != UNALLOCATED &&
	    (found != BLOCK || p.protocol != IPPROTO_UDP))
		return ADMITTED;
	__u64 now = *time = bpf_ktime_get_coarse_ns();

	if (found == BLOCK)
		outcome = BLOCKED;
	else if (p.kind == ERROR)
		outcome = judge_error(frame, s, r, &p, now);
	else
		outcome = judge_reply(s, r, &p, now);
	if (outcome < DENIED)
		return outcome;
	if (r->kind == UNALLOCATED)
		return VACANT;
	__sync_fetch_and_add(&r->denied, 1);
	if (tally->allowance || is_drawn(s, tally->packets[DENIED] + tally->packets[BLOCKED])) {
		tally->allowance -= !!tally->allowance;
		take_sample(&p, false, p.is_ipv6 ? 128 : 32, true);
	}
	return outcome;
}

SEC("xdp.frags")
int edge_inbound(struct xdp_md *frame)
{
	struct settings *s = element(&settings, 0);
	struct tally *tally = element(&tallies_1, bpf_get_smp_processor_id() % CPUS);

	if (!s || !tally)
		return XDP_ABORTED;
	__u64 now = 0;
	__u32 outcome = judge(frame, s, tally, &now);

	tally->packets[outcome % OUTCOMES]++;
	if (outcome >= DENIED && s->enforcing &&
	    (outcome == BLOCKED || (now ?: bpf_ktime_get_coarse_ns()) <= s->lease)) {
		tally->dropped++;
		return XDP_DROP;
	}
	return bpf_redirect(s->inside, 0);
}

// Outwards

INLINE void learn(struct xdp_md *frame, struct settings *s, struct tally *tally)
{
	__u32 at, type = read_ethernet(frame, s->vlan_id, &at);
	struct packet p = { .is_ipv6 = type == ETH_P_IPV6 };
	struct flow_key key = {};
	struct record *r;

	if ((type != ETH_P_IP && type != ETH_P_IPV6) || !read_packet(frame, at, &p))
		return;
	if (p.source_port == UNKNOWN || (is_icmp(&p) && p.kind != QUERY))
		return;
	if (!(r = record_of(p.source)))
		return;
	key_of(&key, &p, true);
	__u64 now = bpf_ktime_get_coarse_ns();
	struct flow *flow = find_flow(&key);

	if (!is_live(flow, now) && p.kind != QUERY && (p.flags & (SYN | ACK)) != SYN) {
		// A server's answers need no state. They count for their rule, whose own
		// traffic the router may be sending around the wire.
		int found = ask(r, &p, p.destination, p.source_port, NEAR_RUNS);

		if (found > 0 && is_drawn(s, tally->packets[OUTBOUND]))
			take_sample(&p, true, found - 1, false);
		if (found || p.flags & (SYN | RST))
			return;
	}
	if (!flow || now >> 30 != flow->seen >> 30) { // About once a second.
		struct flow_key peer = peer_of(&key);
		__u32 life = p.protocol == IPPROTO_TCP ? CLOSED_LIFE : life_of(s, &p);

		if (!remember(&key, r->project, life, now) ||
		    !remember(&peer, r->project, PEER_LIFE, now))
			tally->unlearned++;
		flow = bpf_map_lookup_elem(&flows_1, &key);
	}
	if (!flow)
		return;
	flow->seen = now;
	if (p.protocol == IPPROTO_TCP)
		follow_tcp_out(flow, &p, s);
}

SEC("xdp.frags")
int edge_outbound(struct xdp_md *frame)
{
	struct settings *s = element(&settings, 0);
	struct tally *tally = element(&tallies_1, bpf_get_smp_processor_id() % CPUS);

	if (!s || !tally)
		return XDP_ABORTED;
	learn(frame, s, tally);
	tally->packets[OUTBOUND]++;
	return bpf_redirect(s->outside, 0);
}

// The daemon runs this now and then.

static long sweep_one(void *map, struct flow_key *key, struct flow *flow, __u64 *now)
{
	if (is_live(flow, *now)) {
		struct flow_key peer_key = peer_of(key);
		struct flow *peer = bpf_map_lookup_elem(&flows_1, &peer_key);

		if (peer && !key->is_peer)
			peer->seen = *now;
		return 0;
	}
	struct project *project = element(&projects_1, flow->project);
	struct project *all = element(&projects_1, EVERYBODY);
	__u32 *census = census_of(key->own, key->peer);

	if (project && all && census && !bpf_map_delete_elem(map, key)) {
		__sync_fetch_and_add(census, -1);
		__sync_fetch_and_add(&project->flows, -1);
		__sync_fetch_and_add(&all->flows, -1);
	}
	return 0;
}

SEC("syscall")
int edge_sweep(void *unused)
{
	__u64 now = bpf_ktime_get_ns();

	bpf_for_each_map_elem(&flows_1, sweep_one, &now, 0);
	return 0;
}

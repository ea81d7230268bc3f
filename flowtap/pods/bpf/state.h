// The maps, and what a program knows of a packet. layout.py has the other side of each
// structure. A map's name ends with the version of its layout.

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/pkt_cls.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define INLINE static __always_inline
// The verifier checks a global function once, and not in every path that leads to it. It
// takes each pointer that such a function is given for one that may be null, and before
// Linux 6.2 for one that can be no map's key. So a function that needs a key is static.
#define APART __attribute__((noinline))

// A pod's id is the index of its inner device. These are added for the other devices.
enum { OUTER = 1 << 30, MEMBERS = 1 << 29, TUNNEL = MEMBERS - 1 };
enum { STAGES = 8, ADDRESSES = 6, MATCHES = 256 };
// As the pod sees it.
enum { OUT, IN };
// Not a verdict: the packet goes on to the next step.
enum { ONWARD = -2 };

// IPv4 addresses are mapped into IPv6.
struct address {
	union {
		__u64 halves[2];
		__be32 words[4];
	};
};

struct settings {
	// A pod reaches itself behind a service's address as this peer, by family.
	struct address mirrors[2];
	__u32 generation; // A session of an older one is judged again.
	__be16 tunnel_port;
	__u8 is_audit, unused;
};

enum { JUDGE, COPY, REDIRECT };

struct stage {
	__u64 rules, book; // 0 if it judges no connection.
	__u64 filters[2]; // By way. 0 takes what the rules say is read.
	struct address node; // Of the member, or zeros for this one.
	__u32 monitor, channel; // The channel is 0 while no member is usable.
	__u8 action, is_audit, fails_open, unused[5];
};

struct pod {
	__u32 id;
	__u32 network; // Frames go directly between the pods of one. 0 for none.
	__u8 mac[ETH_ALEN];
	__u8 is_open, stage_count, has_monitors, is_isolated, unused[6];
	// The first two are those by which others know it, for IPv4 and IPv6.
	struct address own[ADDRESSES];
	struct stage stages[STAGES];
};

enum { HOST, LOCAL, REMOTE, MIRROR };

struct peer {
	struct address node;
	__u32 pod, network, kind, unused;
};

enum { GATEWAY = 1, RESOLVER = 2, BEHIND_RESOLVER = 4 };

struct friend_key {
	struct address address;
	__u32 pod, unused;
};

struct book_key {
	__u32 length;
	__u32 book[2], address[4];
};

struct listing {
	__u64 service;
	__u32 is_named, unused; // Whether a network narrower than /0 gives it.
};

// The first two have the way added.
enum { ALLOWS = 0, READS = 2, KNOWS = 4, PROBES = 5 };
enum { ANYBODY = 0, NOBODY = 1 };

struct rule_key {
	__u32 length;
	__u32 rules[2], service[2];
	__u8 question, protocol;
	__be16 port;
};

// A front, or in `backs_1` an endpoint of a list, or with no address a place in a list.
struct socket {
	struct address address;
	__u64 list;
	__be16 port;
	__u16 protocol;
	__u32 index;
};

struct front {
	__u64 list;
	__u32 count, is_sticky;
};

// What a filter can match.
struct header {
	struct address source, destination;
	__be16 source_port, destination_port; // For ICMP, the type and the code.
	__be16 type, tcp_flags;
	__u8 protocol, fragment, tos, ttl, is_reply, unused[3];
};

struct match_key {
	__u64 filter;
	__u32 index, unused;
};

struct match {
	__u64 value[sizeof(struct header) / 8], mask[sizeof(struct header) / 8];
	__u32 next, unused; // Where a packet that meets it goes on, or 0 if it is taken.
};

// A channel is a member's slot on its node, and below that a pod's VLAN id there.
struct channel_key {
	struct address node;
	__u32 channel, unused;
};

struct channel {
	struct address node; // Of the pod, if that is elsewhere.
	__u32 pod, monitor;
};

struct session_key {
	struct address own, peer;
	__be16 own_port, peer_port;
	__u32 whose; // Whether it is an alias, the pod's id, and the protocol.
};

// The other form of a translated connection.
struct translation {
	struct address peer;
	__be16 own_port, peer_port;
	__u32 is_set;
};

// An alias has the key that the pod sees, and leads to the session that has the real one.
#define ALIAS (1U << 31)

enum { OPENING, ANSWERED, ESTABLISHED, CLOSED };

struct session {
	struct translation other;
	// The pod here that takes its packets with no more ado, and above that the generation
	// for which this was found. It is one word, so that the two change at one instant.
	__u64 shortcut;
	__u32 generation, seen;
	__u8 state, way, ended; // The way of its opening, and a bit for each with a FIN.
	__u8 denied, read; // A bit for each stage.
	__u8 is_hosts, is_exempt, unused;
};

enum { LINKED, DENIED, AUDITED, HIDDEN, SPOOFED, FORGED, SIGHTS };

struct sighting_key {
	struct address peer;
	__u32 pod;
	__be16 port;
	__u8 protocol, way, sight, stage, unused[6];
};

struct sighting {
	__u64 count, is_answered;
};

enum { MALFORMED = SIGHTS, SHUT, COPIED, REDIRECTED, NO_MONITOR, UNTOLD, COUNTERS };

struct tally {
	__u64 counts[COUNTERS];
	__u32 second, told[2], unused; // New sightings in that second: links, and the rest.
};

enum { PLAIN, ERROR, ORPHAN, DISCOVERY, HOUSEKEEPING, BAD };

struct packet {
	struct header header;
	// Its connection, in the direction in which it travels. For an ICMP error that is
	// the quoted packet's, reversed. For discovery it is who tells or asks, and whom.
	struct address from, to;
	__be16 from_port, to_port;
	__u8 protocol, kind, opens, is_ipv6;
	struct translation front;
	__u16 transport, quoted, quoted_transport; // Offsets in the frame.
	__u8 way, done; // So many stages are behind it.
	__u8 denied, read, is_exempt, is_hosts, is_crowds, is_from_router, unused[2];
};

#define MAP(name, kind, key_type, value_type, entries, flags) \
	struct { \
		__uint(type, BPF_MAP_TYPE_##kind); \
		__uint(key_size, sizeof(key_type)); \
		__uint(value_size, sizeof(value_type)); \
		__uint(max_entries, entries); \
		__uint(map_flags, flags); \
	} name SEC(".maps")
#define SPARSE BPF_F_NO_PREALLOC

MAP(settings_1, ARRAY, __u32, struct settings, 1, 0);
MAP(pods_1, HASH, __u32, struct pod, 1 << 12, SPARSE);
MAP(peers_1, HASH, struct address, struct peer, 1 << 19, SPARSE);
// Another node's pods that have sent before this node's daemon has told of them.
MAP(strangers_1, LRU_HASH, struct address, struct peer, 1 << 12, 0);
MAP(friends_1, HASH, struct friend_key, __u32, 1 << 18, SPARSE);
MAP(books_1, LPM_TRIE, struct book_key, struct listing, 1 << 21, SPARSE);
MAP(rules_1, LPM_TRIE, struct rule_key, __u32, 1 << 22, SPARSE);
MAP(fronts_1, HASH, struct socket, struct front, 1 << 19, SPARSE);
MAP(backs_1, HASH, struct socket, struct socket, 1 << 20, SPARSE);
MAP(matches_1, HASH, struct match_key, struct match, 1 << 17, SPARSE);
MAP(channels_1, HASH, struct channel_key, struct channel, 1 << 17, SPARSE);
// Only TCP that has finished its handshake lasts, so no flood or scan pushes that out.
MAP(lasting_1, LRU_HASH, struct session_key, struct session, 1 << 18, 0);
MAP(brief_1, LRU_HASH, struct session_key, struct session, 1 << 17, 0);
MAP(fragments_1, LRU_HASH, struct session_key, __u32, 1 << 13, 0);
MAP(sightings_1, HASH, struct sighting_key, struct sighting, 1 << 16, SPARSE);
MAP(tallies_1, HASH, __u32, struct tally, 1 << 12, SPARSE);
// The 512 bytes of a stack have no room for it.
MAP(packet, PERCPU_ARRAY, __u32, struct packet, 1, 0);

INLINE struct settings *settings(void)
{
	__u32 first = 0;

	return bpf_map_lookup_elem(&settings_1, &first);
}

INLINE struct peer *peer_at(const struct address *address)
{
	struct address key = *address;

	return bpf_map_lookup_elem(&peers_1, &key);
}

INLINE bool same(const struct address *a, const struct address *b)
{
	return !((a->halves[0] ^ b->halves[0]) | (a->halves[1] ^ b->halves[1]));
}

INLINE bool is_unset(const struct address *address)
{
	return !(address->halves[0] | address->halves[1]);
}

INLINE bool is_ipv4(const struct address *address)
{
	return !address->halves[0] && address->words[2] == bpf_htonl(0xffff);
}

INLINE bool is_link_local(const struct address *address)
{
	return (address->words[0] & bpf_htonl(0xffc00000)) == bpf_htonl(0xfe800000);
}

// Multicast, or IPv4's broadcast.
INLINE bool is_group(const struct address *address)
{
	if (is_ipv4(address))
		return bpf_ntohl(address->words[3]) >> 29 == 7;
	return bpf_ntohl(address->words[0]) >> 24 == 0xff;
}

INLINE bool stays_on_link(const struct address *address)
{
	return is_group(address) || is_link_local(address);
}

INLINE struct address mapped(__be32 ipv4)
{
	return (struct address){ .words = { 0, 0, bpf_htonl(0xffff), ipv4 } };
}

// Roughly, in seconds.
INLINE __u32 now(void)
{
	return bpf_ktime_get_coarse_ns() >> 30;
}

// The stack of all pods on a node. docs/explanation/pods.rst has the reasons.
//
//   pod == inner  ->  translate -> track -> stages  ->  another pod's stages, the tunnel
//   pod == inner  <-  translate <- stages <- track  <-  or the outer device, to its CNI
//
// Each program is at the ingress of a device in a private network namespace, which
// neither a pod nor the host's namespace can reach.

#include "state.h"

#include "parse.h"
#include "rules.h"
#include "sessions.h"
#include "tunnel.h"

#include "chain.h"
#include "fronts.h"
#include "shortcut.h"

INLINE struct pod *pod_of(__u32 id)
{
	return bpf_map_lookup_elem(&pods_1, &id);
}

INLINE bool is_direct(const struct pod *pod, const struct peer *peer)
{
	return pod->network && pod->network == peer->network;
}

APART int has_further(struct pod *pod, struct address *address)
{
	if (!pod || !address || is_unset(address))
		return false;
	for (int at = 1; at < ADDRESSES; at++)
		if (same(&pod->own[at], address))
			return true;
	return false;
}

INLINE bool owns(struct pod *pod, struct address *address)
{
	return (same(&pod->own[0], address) && !is_unset(address)) || has_further(pod, address);
}

INLINE bool has_mac(struct __sk_buff *skb, __u32 offset, const struct pod *pod)
{
	const __u16 *own = (const __u16 *)pod->mac;
	const __u16 *words = (void *)(long)skb->data + offset;

	return (void *)(words + 3) <= (void *)(long)skb->data_end &&
	       !((words[0] ^ own[0]) | (words[1] ^ own[1]) | (words[2] ^ own[2]));
}

INLINE int to_the_cni(const struct pod *pod)
{
	return bpf_redirect(OUTER + pod->id, 0);
}

INLINE int into(struct __sk_buff *skb, const struct pod *pod, const struct packet *packet)
{
	if (!packet->is_crowds) {
		if (!has_mac(skb, 0, pod))
			bpf_skb_store_bytes(skb, 0, pod->mac, ETH_ALEN, 0);
		bpf_skb_change_type(skb, PACKET_HOST);
	}
	return bpf_redirect_peer(pod->id, 0);
}

// Notes an address that was used falsely. Returns whether the packet must be dropped.
APART int refuse(struct pod *pod, struct address *address, int way)
{
	struct settings *all = settings();

	if (!pod || !address || !all)
		return true;
	struct sighting_key lie = {
		.peer = *address,
		.pod = pod->id,
		.way = way,
		.sight = way == OUT ? SPOOFED : FORGED,
	};

	note(&lie, false);
	return !all->is_audit;
}

// The packet has passed its sender's side, if that is here. It may give a `shortcut`,
// which is then set if this side had nothing to do.
INLINE int inward(struct __sk_buff *skb, const struct settings *all, struct pod *pod,
		  struct packet *packet, __u64 *shortcut, __u64 generation)
{
	int verdict;

	if (!pod->is_open)
		return count(pod->id, SHUT), TC_ACT_SHOT;
	packet->way = IN;
	packet->front.is_set = packet->denied = packet->read = 0;
	if (!settled(all, pod, packet, IN)) {
		if (!track(pod, packet) && refuse(pod, &packet->from, IN))
			return TC_ACT_SHOT;
	} else if (shortcut && !pod->has_monitors && !packet->front.is_set) {
		*shortcut = generation << 32 | pod->id;
	}
	if ((verdict = chain(skb, pod, packet)) != ONWARD)
		return verdict;
	if (packet->front.is_set)
		rewrite(skb, packet, &packet->front);
	return into(skb, pod, packet);
}

// Returns the pod here that the packet is for, or else sets the verdict.
INLINE struct pod *route(struct __sk_buff *skb, const struct settings *all, struct pod *pod,
			 struct packet *packet, int *verdict)
{
	struct peer *peer = peer_at(&packet->header.destination);

	if (!peer)
		peer = bpf_map_lookup_elem(&strangers_1, &packet->header.destination);
	packet->done = 0;
	*verdict = TC_ACT_SHOT;
	if (peer && peer->kind == MIRROR)
		return reflect(skb, packet), pod;
	if (peer && is_direct(pod, peer)) {
		if (peer->kind == LOCAL)
			return pod_of(peer->pod);
		if (aim(skb, &peer->node, vni_of(DIRECT, OUT, 0)))
			*verdict = bpf_redirect(TUNNEL, 0);
		return NULL;
	}
	// Masqueraded, it would pass for a node's, and could carry any pod's frame.
	if (peer && peer->kind == HOST && packet->protocol == IPPROTO_UDP &&
	    packet->to_port == all->tunnel_port && refuse(pod, &packet->from, OUT))
		return NULL;
	*verdict = to_the_cni(pod);
	return NULL;
}

// The address by which rules know a pod that has used, or was asked for, this one.
INLINE struct address *known_as(struct pod *pod, struct address *address)
{
	return is_link_local(address) ? &pod->own[1] : address;
}

// ARP, neighbour discovery and housekeeping. Between pods it never meets the host.
APART int tend_link_out(struct __sk_buff *skb, struct pod *pod, struct packet *packet)
{
	struct settings *all = settings();

	if (!pod || !packet || !all)
		return TC_ACT_SHOT;
	struct address *source = &packet->header.source, nowhere = mapped(0);
	bool is_nameless = is_unset(source) || same(source, &nowhere);
	struct peer *peer = peer_at(&packet->to);
	struct pod *other = peer && peer->kind == LOCAL ? pod_of(peer->pod) : NULL;

	if (packet->kind == BAD)
		return count(pod->id, MALFORMED), all->is_audit ? to_the_cni(pod) : TC_ACT_SHOT;
	if (packet->is_from_router || !has_mac(skb, ETH_ALEN, pod) ||
	    !(is_nameless || (owns(pod, source) && owns(pod, &packet->from))) ||
	    (is_nameless && packet->kind == DISCOVERY &&
	     !(same(&packet->from, source) && other == pod)))
		return refuse(pod, &packet->from, OUT) ? TC_ACT_SHOT : to_the_cni(pod);
	pass_stages(skb, pod, packet);
	if (packet->is_ipv6 && !stays_on_link(&packet->header.destination) &&
	    !same(&packet->header.destination, &packet->to))
		return TC_ACT_SHOT;
	if (packet->kind == HOUSEKEEPING || other == pod || is_group(&packet->to))
		return to_the_cni(pod);
	if (!knows(pod, other ? known_as(other, &packet->to) : &packet->to, OUT))
		return TC_ACT_SHOT;
	if (!other)
		return to_the_cni(pod);
	if (!other->is_open || !knows(other, known_as(pod, &packet->from), IN))
		return TC_ACT_SHOT;
	packet->way = IN;
	pass_stages(skb, other, packet);
	return into(skb, other, packet);
}

APART int tend_link_in(struct __sk_buff *skb, struct pod *pod, struct packet *packet)
{
	struct settings *all = settings();

	if (!pod || !packet || !all)
		return TC_ACT_SHOT;
	struct peer *teller = peer_at(&packet->from), *sender = peer_at(&packet->header.source);
	bool is_a_pods = (teller && teller->kind == LOCAL) || (sender && sender->kind == LOCAL);

	packet->way = IN;
	if (packet->kind == BAD) {
		// A host that routes a service's traffic back to its bridge sends redirects.
		if (!packet->is_from_router)
			count(pod->id, MALFORMED);
		return all->is_audit ? into(skb, pod, packet) : TC_ACT_SHOT;
	}
	if (packet->kind == HOUSEKEEPING) {
		// DHCP from a client, or from a pod, would be a way round the rules.
		if (pod->is_isolated && !all->is_audit &&
		    (is_a_pods || (packet->protocol == IPPROTO_UDP && !packet->is_from_router)))
			return TC_ACT_SHOT;
	} else if (!owns(pod, &packet->to)) {
		// Of what is flooded, only a gateway's word of a new MAC is the pod's business.
		bool tells = same(&packet->from, &packet->to) ||
			     packet->header.source_port == bpf_htons(ADVERTISEMENT);

		if (!tells || is_a_pods || !friendship(pod, &packet->from))
			return TC_ACT_SHOT;
	} else if (owns(pod, &packet->from)) {
		// A bridge in hairpin mode brings the pod's own announcement back.
		return TC_ACT_SHOT;
	} else if (is_a_pods ? refuse(pod, &packet->from, IN) : !knows(pod, &packet->from, IN)) {
		return TC_ACT_SHOT;
	}
	pass_stages(skb, pod, packet);
	return into(skb, pod, packet);
}

SEC("tc")
int from_pod(struct __sk_buff *skb)
{
	struct settings *all = settings();
	__u32 generation = all ? *(volatile __u32 *)&all->generation : 0;
	__u32 receiver = shortcut(skb, generation);

	if (receiver) {
		bpf_skb_change_type(skb, PACKET_HOST);
		return bpf_redirect_peer(receiver, 0);
	}
	struct pod *pod = pod_of(skb->ifindex);
	struct packet *packet = parse(skb);
	struct session *session;
	int verdict;

	if (!all || !pod || !packet)
		return TC_ACT_SHOT;
	if (!pod->is_open)
		return count(pod->id, SHUT), TC_ACT_SHOT;
	// What would leave the link is no housekeeping, but a way to talk to anybody.
	if (packet->kind == HOUSEKEEPING && !packet->is_from_router &&
	    !stays_on_link(&packet->to))
		packet->kind = PLAIN;
	if (packet->kind >= DISCOVERY)
		return tend_link_out(skb, pod, packet);
	// A pod is no router, so its errors are about what was sent to itself.
	if (!has_mac(skb, ETH_ALEN, pod) || !owns(pod, &packet->header.source) ||
	    !same(&packet->from, &packet->header.source))
		return refuse(pod, &packet->from, OUT) ? TC_ACT_SHOT : to_the_cni(pod);
	if (!(session = settled(all, pod, packet, OUT))) {
		translate(skb, pod, packet);
		track(pod, packet);
	}
	if ((verdict = chain(skb, pod, packet)) != ONWARD)
		return verdict;
	struct pod *other = route(skb, all, pod, packet, &verdict);
	bool is_simple = session && !pod->has_monitors && other != pod;

	if (!other)
		return verdict;
	return inward(skb, all, other, packet, is_simple ? &session->shortcut : NULL, generation);
}

INLINE bool is_forged(const struct pod *pod, const struct address *address)
{
	struct peer *peer = peer_at(address);

	return peer && (peer->kind == MIRROR || is_direct(pod, peer));
}

SEC("tc")
int from_host(struct __sk_buff *skb)
{
	struct settings *all = settings();
	struct pod *pod = pod_of(skb->ifindex - OUTER);
	struct packet *packet = parse(skb);

	if (!all || !pod || !packet || !pod->is_open)
		return TC_ACT_SHOT;
	// What the host has only forwarded has no socket. So a client that a node's port
	// has given the gateway's address does not pass for the kubelet.
	packet->is_hosts = !!skb->sk;
	if (!owns(pod, &packet->header.destination)) {
		if (skb->pkt_type != PACKET_BROADCAST && skb->pkt_type != PACKET_MULTICAST)
			return TC_ACT_SHOT;
		packet->is_crowds = true;
	}
	if (packet->kind >= DISCOVERY)
		return tend_link_in(skb, pod, packet);
	if (is_forged(pod, &packet->from) ||
	    (packet->kind == ERROR && is_forged(pod, &packet->header.source))) {
		// Only the host can hand a pod's broadcast on, so no rule can rely on one.
		if (packet->is_crowds ? pod->is_isolated && !all->is_audit :
				       refuse(pod, &packet->from, IN))
			return TC_ACT_SHOT;
	}
	return inward(skb, all, pod, packet, NULL, 0);
}

// What an inline member hands back goes on behind its stage.
INLINE int resume(struct __sk_buff *skb, const struct channel *channel, __u32 way)
{
	struct settings *all = settings();
	struct pod *pod = pod_of(channel->pod);
	struct packet *packet = parse(skb);
	int verdict;

	if (!all || !pod || !packet || !pod->is_open)
		return TC_ACT_SHOT;
	packet->way = way;
	for (__u32 at = 0; at < STAGES; at++)
		if (pod->stages[at].monitor == channel->monitor)
			packet->done = way == OUT ? at + 1 : pod->stage_count - at;
	if (packet->kind >= DISCOVERY || !packet->done)
		return TC_ACT_SHOT;
	if (way == IN) {
		packet->is_crowds = !owns(pod, &packet->header.destination);
		return inward(skb, all, pod, packet, NULL, 0);
	}
	if (!owns(pod, &packet->header.source))
		return TC_ACT_SHOT;
	track(pod, packet);
	if ((verdict = chain(skb, pod, packet)) != ONWARD)
		return verdict;
	pod = route(skb, all, pod, packet, &verdict);
	return pod ? inward(skb, all, pod, packet, NULL, 0) : verdict;
}

INLINE int take_back(struct __sk_buff *skb, const struct channel_key *key, __u32 way)
{
	struct channel *channel = bpf_map_lookup_elem(&channels_1, key);

	if (!channel)
		return TC_ACT_SHOT;
	if (channel->pod)
		return resume(skb, channel, way & 1);
	if (!aim(skb, &channel->node, vni_of(RETURNED, way, key->channel)))
		return TC_ACT_SHOT;
	return bpf_redirect(TUNNEL, 0);
}

SEC("tc")
int from_member(struct __sk_buff *skb)
{
	struct channel_key key = {
		.channel = (skb->ifindex - MEMBERS) << TAG_BITS | (skb->vlan_tci & TAG),
	};
	__u32 way = skb->vlan_tci & TO_THE_POD ? IN : OUT;

	if (!skb->vlan_present || bpf_skb_vlan_pop(skb))
		return TC_ACT_SHOT;
	return take_back(skb, &key, way);
}

// Its own node has checked the stranger's address. The replies must go back by the tunnel.
INLINE bool welcome(struct address *stranger, struct address *node, __u32 network)
{
	struct peer *known = peer_at(node);

	if (!known || known->kind != HOST)
		return false;
	struct peer peer = { .node = *node, .network = network, .kind = REMOTE };

	known = bpf_map_lookup_elem(&strangers_1, stranger);
	return (known && same(&known->node, node)) ||
	       !bpf_map_update_elem(&strangers_1, stranger, &peer, BPF_ANY);
}

INLINE int take_direct(struct __sk_buff *skb, struct address *node)
{
	struct settings *all = settings();
	struct packet *packet = parse(skb);

	if (!all || !packet || packet->kind >= DISCOVERY)
		return TC_ACT_SHOT;
	struct peer *sender = peer_at(&packet->header.source);
	struct peer *receiver = peer_at(&packet->header.destination);

	if (!same(&packet->from, &packet->header.source) || !receiver ||
	    receiver->kind != LOCAL || !receiver->network)
		return TC_ACT_SHOT;
	if (sender ? sender->kind != REMOTE || !same(&sender->node, node) :
		     !welcome(&packet->from, node, receiver->network))
		return TC_ACT_SHOT;
	struct pod *pod = pod_of(receiver->pod);

	return pod ? inward(skb, all, pod, packet, NULL, 0) : TC_ACT_SHOT;
}

SEC("tc")
int from_tunnel(struct __sk_buff *skb)
{
	struct channel_key key = {};
	__u32 vni = origin(skb, &key.node);
	__u32 kind = vni >> KIND_SHIFT, way = vni >> CHANNEL_BITS & 1;

	key.channel = vni & CHANNEL;
	if (is_unset(&key.node))
		return TC_ACT_SHOT;
	if (kind == DIRECT)
		return take_direct(skb, &key.node);
	if (kind == RETURNED)
		return take_back(skb, &key, way);

	struct channel_key own = { .channel = key.channel };
	struct channel *channel = bpf_map_lookup_elem(&channels_1, &own);

	if (!channel || !same(&channel->node, &key.node))
		return TC_ACT_SHOT;
	return bpf_redirect(tag(skb, way, key.channel), 0);
}

const char source_digest[] SEC("digest") = SOURCE_DIGEST;
char licence[] SEC("license") = "Apache-2.0";

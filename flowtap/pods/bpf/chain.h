// Take a packet through its pod's stages: drop it, copy it, or hand it to a monitor.

enum { TAG_BITS = 12, TAG = (1 << TAG_BITS) - 1, TO_THE_POD = 1 << 13 };

// Returns the member's device.
INLINE __u32 tag(struct __sk_buff *skb, __u32 way, __u32 channel)
{
	bpf_skb_vlan_push(skb, bpf_htons(ETH_P_8021Q), (channel & TAG) | way * TO_THE_POD);
	return MEMBERS + (channel >> TAG_BITS);
}

APART int meets(struct match *match, struct header *header)
{
	const __u64 *words = (const __u64 *)header;
	__u64 differences = 0;

	if (!match || !header)
		return false;
	for (int at = 0; at < sizeof(*header) / 8; at++)
		differences |= (words[at] & match->mask[at]) ^ match->value[at];
	return !differences;
}

APART int is_taken(__u64 filter, struct header *header)
{
	struct match_key key = { filter };

	for (int steps = 0; steps < MATCHES; steps++) {
		struct match *match = bpf_map_lookup_elem(&matches_1, &key);

		if (!match)
			break;
		if (!meets(match, header))
			key.index++;
		else if (!(key.index = match->next))
			return true;
	}
	return false;
}

APART int pass_stage(struct __sk_buff *skb, struct pod *pod, struct packet *packet, __u64 at)
{
	if (!pod || !packet || at >= STAGES || packet->denied >> at & 1)
		return TC_ACT_SHOT;
	struct stage *stage = &pod->stages[at];
	__u32 way = packet->way & 1, device = TUNNEL;
	__u64 filter = stage->filters[way];

	// A stack answers for the local link itself, and a probe is no request of a peer's.
	if (stage->action == JUDGE || (stage->action == REDIRECT && packet->kind >= DISCOVERY) ||
	    (stage->rules && packet->is_exempt) ||
	    !(filter ? is_taken(filter, &packet->header) : packet->read >> at & 1))
		return ONWARD;
	if (!stage->channel) {
		count(pod->id, NO_MONITOR);
		return stage->action == COPY || stage->fails_open ? ONWARD : TC_ACT_SHOT;
	}
	if (is_unset(&stage->node))
		device = tag(skb, way, stage->channel);
	else if (!aim(skb, &stage->node, vni_of(FOR_MEMBER, way, stage->channel)))
		return TC_ACT_SHOT;
	if (stage->action == REDIRECT) {
		count(pod->id, REDIRECTED);
		return bpf_redirect(device, 0);
	}
	count(pod->id, bpf_clone_redirect(skb, device, 0) ? NO_MONITOR : COPIED);
	if (device != TUNNEL)
		bpf_skb_vlan_pop(skb);
	return ONWARD;
}

// A packet to the pod meets the stages in reverse.
APART int pass_stages(struct __sk_buff *skb, struct pod *pod, struct packet *packet)
{
	if (!pod || !packet)
		return TC_ACT_SHOT;
	for (__u32 step = 0; step < STAGES && step < pod->stage_count; step++) {
		__u32 at = packet->way == OUT ? step : pod->stage_count - 1 - step;
		int verdict = step < packet->done ? ONWARD : pass_stage(skb, pod, packet, at);

		if (verdict != ONWARD)
			return verdict;
	}
	return ONWARD;
}

INLINE int chain(struct __sk_buff *skb, struct pod *pod, struct packet *packet)
{
	return pod->has_monitors || packet->denied ? pass_stages(skb, pod, packet) : ONWARD;
}

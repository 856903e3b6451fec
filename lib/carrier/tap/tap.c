/* A packet passes the faults first and the capture second, so one that is lost is not recorded. */
#include "carrier/tap/tap.h"

#include "base/tally.h"
#include "carrier/backlog.h"
#include "carrier/shm/slots.h"
#include "carrier/shm/wake.h"
#include "carrier/tap/capture.h"
#include "carrier/tap/faults.h"
#include "host/addresses.h"

/* The carriers as they were, and the same with only the capture around them. */
static struct carrier plain[CARRIER_COUNT], captured[CARRIER_COUNT];
static bool is_harming;

static void commit_captured(struct endpoint *sender, const struct outgoing *out)
{
	struct path from = *out->to;
	struct packet packet;

	path_reverse(&from, home_slot);
	if (capture_id && packet_decode(&packet, out->room.bytes, out->size))
		capture_packet(&packet, &from);
	plain[carrier_kind_of(out->to)].commit(sender, out);
}

/* Whether a CM message is lost, on its way in or out. */
static bool loses_mad(const struct packet *packet, const struct path *path)
{
	const struct nic *nic = host_nic_of(&path->local, path->scope);

	return (nic && nic->is_forced_down) ||
	       (packet->length == MAD_SIZE && faults_drop_mad(packet->payload));
}

static bool lose(struct endpoint *endpoint, const struct path *path)
{
	if (endpoint)
		endpoint->drops[DROP_INJECTED]++;
	drop_packet(DROP_INJECTED, path);
	return false;
}

/* Returns true if the packet is to be sent now. Otherwise it is lost, or a copy is sent later. */
static bool passes_faults(struct endpoint *sender, const struct outgoing *out)
{
	struct fault fault = faults_choose(sender->shard->index);
	struct packet packet;

	if (!packet_decode(&packet, out->room.bytes, out->size))
		return true;
	if (endpoint_is_cut_off(sender))
		return lose(sender, out->to);
	if ((sender->shard == control_shard && loses_mad(&packet, out->to)) || fault.is_lost)
		return lose(NULL, out->to);
	if (fault.is_duplicated)
		backlog_add(sender->shard, captured, &packet, out->to, fault.delay_ns);
	if (fault.delay_ns)
		backlog_add(sender->shard, captured, &packet, out->to, fault.delay_ns);
	return !fault.delay_ns;
}

static int reserve(struct endpoint *sender, struct outgoing *out)
{
	return backlog_blocks(sender, out->to)
		       ? -EAGAIN
		       : plain[carrier_kind_of(out->to)].reserve(sender, out);
}

static void commit(struct endpoint *sender, const struct outgoing *out)
{
	if (sender->shard != control_shard)
		tally_add(TALLY_SENT_BYTES, out->packet->length);
	if (!is_harming || passes_faults(sender, out))
		commit_captured(sender, out);
}

/* A connected QP's packet has no addresses on a link, so those of @qp are recorded. */
static void capture_received(const struct endpoint *qp, const struct packet *packet,
			     struct path from)
{
	if (qp && from.peer != PEER_OTHER_HOST && packet->transport != TRANSPORT_UD) {
		from.local = qp->path->local;
		from.remote = qp->path->remote;
		from.hop_limit = qp->path->hop_limit;
	}
	capture_packet(packet, &from);
}

static bool receive(struct shard *shard, const struct packet *packet, const struct path *from)
{
	struct endpoint *qp = endpoint_find(&shard->endpoints, packet->dest_qpn);
	bool is_mad = shard == control_shard && packet->dest_qpn == MAD_QPN;

	if (capture_id && capture_id != from->capture_id)
		capture_received(qp, packet, *from);
	if (is_harming && (is_mad ? loses_mad(packet, from) : qp && endpoint_is_cut_off(qp)))
		return lose(qp, from);
	if (!plain[carrier_kind_of(from)].receive(shard, packet, from))
		return false;
	tally_add(TALLY_PACKETS, !is_mad);
	tally_add(TALLY_RECEIVED_BYTES, is_mad ? 0 : packet->length);
	return true;
}

/* The caller holds every shard's lock. */
static void wrap_carriers(void)
{
	for (unsigned kind = 0; kind < CARRIER_COUNT && carriers[kind].commit != commit; kind++) {
		plain[kind] = captured[kind] = carriers[kind];
		captured[kind].commit = commit_captured;
		carriers[kind] =
			(struct carrier){ reserve, commit, plain[kind].is_in_transit, receive };
	}
}

void tap_harm(const struct fault_plan *plan)
{
	data_shards_lock();
	if (plan)
		faults_set(plan);
	is_harming = boards_are_off = true;
	wrap_carriers();
	data_shards_unlock();
}

void tap_start(void)
{
	struct fault_plan plan;

	if (faults_read_variable(&plan))
		tap_harm(&plan);
	data_shards_lock();
	capture_start();
	links_capture_id = capture_id;
	if (capture_id || (tally && tally->counts_traffic))
		wrap_carriers();
	data_shards_unlock();
}

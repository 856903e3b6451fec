/* The packets that come for a watched QP, which may be lost, served late, or made to fail. */
#include <stdlib.h>

#include "base/failures.h"
#include "strict/late_write.h"
#include "strict/refusal.h"
#include "strict/watched.h"
#include "transport/responses.h"
#include "transport/work.h"

/* The longest that a READ is held where the QP gives no hint of its peer's patience. */
#define SHORT_READ_DELAY_NS (2 * NS_PER_MS)

#define qp_of_timer(timer, member) (container_of(timer, struct strict_qp, arrivals.member)->qp)

static bool is_reliable(const struct qp *qp)
{
	return qp->type != IBV_QPT_UD && qp->type != IBV_QPT_UC;
}

/* Rules that a link would not enforce by itself */

static uint32_t message_length(const struct packet *packet)
{
	return packet->opcode == OP_READ_REQUEST ? packet->dma_length : packet->length;
}

/* An adapter accepts a path MTU above its port's, and the network then drops the full packets. */
static bool fits_port(const struct qp *qp, const struct packet *packet)
{
	unsigned port_mtu = qp->strict->arrivals.port_mtu, path_mtu = packet->marks & MARK_MTU;

	if (!(qp->path.marks & MARK_MTU) || path_mtu <= port_mtu ||
	    message_length(packet) <= 128U << port_mtu)
		return true;
	return strict_because(STRICT_PATH_MTU, false,
			      "a message for QP %#x is lost, since the path MTU is %u and the "
			      "port's active MTU is only %u",
			      qp->domain.qpn, 128U << path_mtu, 128U << port_mtu);
}

/* Ends that disagree can still exchange messages that fit in one packet of either. */
static bool fits_path(const struct qp *qp, const struct packet *packet)
{
	unsigned ours = qp->path.marks & MARK_MTU, theirs = packet->marks & MARK_MTU;

	if (!ours || !theirs || ours == theirs ||
	    message_length(packet) <= 128U << MIN(ours, theirs))
		return true;
	return strict_because(
		STRICT_PATH_MTU, false,
		"QP %#x has a path MTU of %u, and refuses a message of %u bytes from a "
		"peer that has %u",
		qp->domain.qpn, 128U << ours, message_length(packet), 128U << theirs);
}

/* Adapters round the depth up to a power of two. The responder itself refuses all for 0. */
static bool fits_depth(const struct qp *qp, const struct packet *packet)
{
	unsigned count = (packet->marks & MARK_READS) >> MARK_READS_SHIFT;

	if (!qp->marks_reads || count <= power_of_two_from(qp->attr.max_dest_rd_atomic))
		return true;
	return strict_because(STRICT_READ_DEPTH, false,
			      "%u READs and atomics are in flight to QP %#x, whose "
			      "max_dest_rd_atomic (responder_resources) is %u",
			      count, qp->domain.qpn, qp->attr.max_dest_rd_atomic);
}

static bool is_next(const struct qp *qp, const struct packet *packet)
{
	return !is_reliable(qp) ||
	       (packet->psn == qp->responder.expected_psn && !responses_are_final(qp));
}

static bool refuses(struct qp *qp, const struct packet *packet)
{
	if (!is_next(qp, packet) || (fits_path(qp, packet) && fits_depth(qp, packet)))
		return false;
	if (is_reliable(qp))
		responses_queue_ack(qp, AETH_NAK_INVALID_REQUEST, packet->psn);
	return true;
}

/* Losses */

/*
 * Only the first copy of a request's first packet is ever lost. The request before it has been
 * acknowledged by then, so each loss costs the peer a single retry.
 */
static bool loses_request(struct qp *qp, const struct packet *packet)
{
	struct strict_arrivals *arrivals = &qp->strict->arrivals;

	if (arrivals->has_had_request && psn_distance(packet->psn, arrivals->newest_psn) <= 0)
		return false;
	arrivals->has_had_request = true;
	arrivals->newest_psn = packet->psn;
	return is_next(qp, packet) && !qp->responder.operation &&
	       watched_choose(qp, CHAOS_LOST_PACKET, 0);
}

static void deliver_datagram(struct timer *timer)
{
	struct qp *qp = qp_of_timer(timer, datagram_timer);
	struct held_packet *held = qp->strict->arrivals.late_datagram;

	qp->strict->arrivals.late_datagram = NULL;
	qp_receive(qp, &held->packet, &held->path);
	free(held);
}

/* Half of the chosen datagrams are lost, and the others are overtaken by those that follow. */
static bool takes_datagram(struct qp *qp, const struct packet *packet, const struct path *from)
{
	struct strict_arrivals *arrivals = &qp->strict->arrivals;
	uint64_t delay_ns = watched_choose(qp, CHAOS_LOST_DATAGRAM, 0);

	if (delay_ns % 2 && qp->type == IBV_QPT_UD && !arrivals->late_datagram) {
		arrivals->late_datagram = packet_hold(packet, from);
		if (arrivals->late_datagram)
			timer_start(qp->timers, &arrivals->datagram_timer, delay_ns);
	}
	return delay_ns;
}

/* Late READs and WRITEs */

static void answer_reads(struct timer *timer)
{
	struct qp *qp = qp_of_timer(timer, read_timer);

	qp->responder.holds_reads = false;
	qp->ops->wake(qp);
}

/* Both ends usually have the same timeout, and the peer's must not run out. */
static void consider_late_read(struct qp *qp)
{
	uint64_t delay_ns = qp->responder.holds_reads ? 0 : watched_choose(qp, CHAOS_LATE_READ, 0);

	if (!delay_ns)
		return;
	qp->responder.holds_reads = true;
	timer_start(qp->timers, &qp->strict->arrivals.read_timer,
		    MIN(delay_ns, qp->attr.timeout ? qp_timeout_ns(qp) / 2 : SHORT_READ_DELAY_NS));
}

static void land_write(struct timer *timer)
{
	late_write_land();
}

static struct write_order choose_order(struct qp *qp, const struct packet *packet, unsigned traits)
{
	const struct region *region = memory_at_index(
		&qp->domain,
		traits & PACKET_FIRST ? packet->rkey : qp->responder.write_target.lkey);
	uint64_t delay_ns =
		traits & PACKET_LAST ? watched_choose(qp, CHAOS_LATE_WRITE, packet->opcode) : 0;

	if (delay_ns)
		timer_start(qp->timers, &qp->strict->arrivals.write_timer, delay_ns);
	/* Programs poll the first word more often than any other. */
	return (struct write_order){ .is_late = delay_ns,
				     .first_early = delay_ns % 4 == 0,
				     .is_relaxed = traits & PACKET_WRITE && region &&
						   region->access & IBV_ACCESS_RELAXED_ORDERING };
}

/* Receives that --fault fails */

static bool takes_receive(struct qp *qp, const struct packet *packet, unsigned traits)
{
	return traits & (PACKET_SEND | PACKET_IMMEDIATE) && qp->type != IBV_QPT_XRC_RECV &&
	       !qp->responder.holds_recv && is_next(qp, packet) && work_take_recv(qp);
}

/* The QP and its peer fare as they would if the message or the buffer had really been bad. */
static bool fails_receive(struct qp *qp, const struct packet *packet, unsigned traits)
{
	enum ibv_wc_status status = failures_include_requests() && takes_receive(qp, packet, traits)
					    ? failures_take(FAILURE_RECV)
					    : IBV_WC_SUCCESS;
	bool is_too_long = status == IBV_WC_LOC_LEN_ERR;

	if (!status)
		return false;
	work_fail_recv(qp, because(status, "--fault has asked for that"));
	if (is_reliable(qp))
		responses_queue_ack(qp, is_too_long ? AETH_NAK_INVALID_REQUEST : AETH_NAK_OPERATION,
				    packet->psn);
	else if (qp->type == IBV_QPT_UC || !is_too_long)
		work_fail(qp, status);
	return true;
}

/* Receiving */

static bool is_request_for(const struct qp *qp, const struct packet *packet)
{
	return qp->attr.qp_state >= IBV_QPS_RTR && qp->attr.qp_state <= IBV_QPS_SQE &&
	       packet->transport == work_transport(qp) && qp->type != IBV_QPT_XRC_SEND &&
	       !(packet_traits(packet) & PACKET_RESPONSE);
}

bool strict_receive(struct qp *qp, const struct packet *packet, const struct path *from)
{
	unsigned traits = packet_traits(packet);
	bool is_taken;

	if (!is_request_for(qp, packet))
		return qp_receive(qp, packet, from);
	if (!fits_port(qp, packet) || refuses(qp, packet) ||
	    (is_reliable(qp) && loses_request(qp, packet)))
		return false;
	if ((!is_reliable(qp) && takes_datagram(qp, packet, from)) ||
	    fails_receive(qp, packet, traits))
		return true;
	if (packet->opcode == OP_READ_REQUEST && is_next(qp, packet))
		consider_late_read(qp);
	if (traits & (PACKET_WRITE | PACKET_ATOMIC_ETH) && !(traits & PACKET_IMMEDIATE))
		next_write = choose_order(qp, packet, traits);
	/* The packet may be for an on-demand region, whose accesses nothing intercepts. */
	if (!next_write.is_relaxed)
		late_write_land();
	is_taken = qp_receive(qp, packet, from);
	next_write = (struct write_order){ 0 };
	watched_end_step(qp);
	return is_taken;
}

void arrivals_init(struct strict_arrivals *arrivals)
{
	arrivals->datagram_timer.fire = deliver_datagram;
	arrivals->read_timer.fire = answer_reads;
	arrivals->write_timer.fire = land_write;
}

void arrivals_forget(struct qp *qp)
{
	struct strict_arrivals *arrivals = &qp->strict->arrivals;

	late_write_land();
	timer_stop(qp->timers, &arrivals->datagram_timer);
	timer_stop(qp->timers, &arrivals->read_timer);
	timer_stop(qp->timers, &arrivals->write_timer);
	free(arrivals->late_datagram);
	arrivals->late_datagram = NULL;
	arrivals->has_had_request = qp->responder.holds_reads = false;
}

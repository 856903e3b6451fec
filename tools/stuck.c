#include "stuck.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/names.h"
#include "carrier/shm/slot.h"
#include "scene.h"

enum { MAX_SENTENCES_OF_A_KIND = 10 };

/* The kinds of sentence, in the order of printing: likely causes first, and then effects. */
enum kind {
	SLEEP,
	SEND,
	HANDSHAKE,
	EVENT,
	COMPLETION,
	SILENT,
	BUSY,
	RECEIVE,
	LISTEN,
	OTHER,
	KIND_COUNT
};

static GPtrArray *texts; /* all that text() has returned */
static GPtrArray *said[KIND_COUNT];

/* Words */

/* The result lasts until stuck_explain() returns. */
__attribute__((format(printf, 1, 2))) static const char *text(const char *format, ...)
{
	va_list arguments;
	char *result;

	va_start(arguments, format);
	result = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	g_ptr_array_add(texts, result);
	return result;
}

#define say(kind, ...) g_ptr_array_add(said[kind], (char *)text(__VA_ARGS__))

static const char *counted(unsigned count, const char *noun)
{
	return text("%u %s%s", count, noun, count == 1 ? "" : "s");
}

static const char *ip_of(const union address *address)
{
	union ibv_gid gid = address_gid(&address->any);

	return text("%s", gid_text(&gid).text);
}

static const char *holder_name(const struct holder *holder)
{
	return text("process %d (%s%s%s)", holder->pid, holder->label, *holder->host ? " on " : "",
		    holder->host);
}

static const char *name_of(const struct process *process)
{
	return holder_name(&process->holder);
}

static const char *end_name(struct end end)
{
	return text("QP %#x of %s", end.qp->qpn, name_of(end.process));
}

static const char *silence_of(const struct holder *holder)
{
	return holder->is_stopped ? "is stopped" : "does not answer";
}

/* QPs */

static const struct status_cq *find_cq(const struct process *process, uint32_t handle)
{
	for_each_element(const struct status_cq, cq, process->cqs)
		if (cq->handle == handle)
			return cq;
	return NULL;
}

static const char *missing_peer(struct end end)
{
	const struct status_record *qp = end.qp;
	const struct holder *owner =
		scene_silent_holder(end.process, qp, slot_of_qpn(qp->remote_qpn));

	if (owner)
		return text("QP %#x of %s, which %s", qp->remote_qpn, holder_name(owner),
			    silence_of(owner));
	if (qp->peer != PEER_OTHER_HOST)
		return text("QP %#x, which is gone or never existed", qp->remote_qpn);
	return text("QP %#x at %s, which is gone or cannot be seen from here", qp->remote_qpn,
		    ip_of(&qp->remote));
}

/* Names the peer with the reason why nothing can pass between the two, or returns NULL. */
static const char *unfit_peer(struct end end, struct end peer)
{
	if (record_is_in(peer.qp, "ERR"))
		return text("%s, which is in the error state", end_name(peer));
	if (!record_has_peer(peer.qp))
		return text("%s, which is in %s and has not been taken to RTR", end_name(peer),
			    peer.qp->state);
	if (peer.qp->remote_qpn != end.qp->qpn)
		return text("%s, which is connected to another QP, %#x", end_name(peer),
			    peer.qp->remote_qpn);
	if (end.qp->peer == PEER_OTHER_HOST && !have_same_ip(&peer.qp->remote, &end.qp->local))
		return text("%s, which is connected to another address, %s", end_name(peer),
			    ip_of(&peer.qp->remote));
	return NULL;
}

static const char *unanswering_peer(struct end end, struct end peer)
{
	uint32_t sent = end.qp->queues.unacked_psn, expected = peer.qp->queues.expected_psn;

	if (peer.qp->drops[DROP_UNEXPECTED] && sent != expected)
		return text("%s, which expects PSN %#x and not %#x", end_name(peer), expected,
			    sent);
	return text("%s, which is in %s; packets between them may be getting lost", end_name(peer),
		    peer.qp->state);
}

static const char *peer_without_receive(struct end end, struct end peer)
{
	if (!peer.qp && end.qp->peer != PEER_OTHER_HOST)
		return missing_peer(end);
	if (!peer.qp)
		return text("QP %#x of another host, which has no receive posted",
			    end.qp->remote_qpn);
	return unfit_peer(end, peer)
		       ?: text("%s, which has %s posted%s", end_name(peer),
			       peer.qp->queues.receives ? "only now got one" : "none",
			       peer.qp->queues.has_srq ? " to its SRQ" : "");
}

static void explain_send(struct end end)
{
	const struct status_queues *queues = &end.qp->queues;
	struct end peer = scene_peer_of(end);
	const char *request =
		text("its %s with wr_id %" PRIu64, wr_opcode_name(queues->opcode), queues->wr_id);
	const char *waits =
		queues->waited_ns >= NS_PER_S / 10
			? text("has waited %.1f s", (double)queues->waited_ns / NS_PER_S)
			: "waits";

	if (queues->wait == WAIT_RTS)
		say(SEND, "%s is in %s, and %s waits for it to return to RTS", end_name(end),
		    end.qp->state, request);
	else if (queues->wait == WAIT_RECEIVE)
		say(SEND, "%s %s for a receive on %s: %s gets RNR NAKs", end_name(end), waits,
		    peer_without_receive(end, peer), request);
	else if (!record_has_peer(end.qp))
		say(SEND, "%s has not yet sent %s", end_name(end), request);
	else
		say(SEND, "%s %s for an answer to %s from %s", end_name(end), waits, request,
		    peer.qp ? unfit_peer(end, peer) ?: unanswering_peer(end, peer)
			    : missing_peer(end));
}

/* Whether nothing but a new message can give this QP's program something to do. */
static bool waits_to_receive(struct end end)
{
	const struct status_queues *queues = &end.qp->queues;
	const struct status_cq *cq = find_cq(end.process, queues->recv_cq);

	return queues->receives && !queues->sends && cq && !cq->completions;
}

static void explain_receive(struct end end)
{
	const char *posted = counted(end.qp->queues.receives, "receive");
	struct end peer = record_has_peer(end.qp) ? scene_peer_of(end) : (struct end){ 0 };

	if (record_is_in(end.qp, "INIT"))
		say(RECEIVE, "%s has %s posted, but is still in INIT", end_name(end), posted);
	else if (!record_has_peer(end.qp))
		say(RECEIVE, "%s has %s posted, and no datagram comes", end_name(end), posted);
	else if (!peer.qp)
		say(RECEIVE, "%s waits to receive from %s", end_name(end), missing_peer(end));
	else if (unfit_peer(end, peer))
		say(RECEIVE, "%s waits to receive from %s", end_name(end), unfit_peer(end, peer));
	else if (!waits_to_receive(peer) && !peer.qp->queues.sends)
		say(RECEIVE, "%s waits to receive from %s, which has no send outstanding",
		    end_name(end), end_name(peer));
	else if (waits_to_receive(peer) && end.qp <= peer.qp)
		say(RECEIVE, "%s and its peer, %s, are both waiting to receive, and neither sends",
		    end_name(end), end_name(peer));
}

/* CQs */

/* Whether something other than @cq can wake a thread that sleeps on its channel. */
static bool has_armed_sibling(const struct process *process, const struct status_cq *cq)
{
	for_each_element(const struct status_cq, other, process->cqs)
		if (other->channel == cq->channel && other->arming > ARMING_OFF)
			return true;
	return false;
}

static void explain_cq(const struct process *process, const struct status_cq *cq)
{
	const char *name = text("CQ %u of %s", cq->handle, name_of(process));
	const char *held = counted(cq->completions, "unpolled completion");
	const char *sleeper = cq->sleepers ? ", and a thread sleeps in ibv_get_cq_event" : "";

	if (cq->events)
		return;
	if (cq->arming == ARMING_ON && cq->completions)
		say(SLEEP,
		    "%s was armed when it already held %s%s: a lost wake-up, unless the program "
		    "polls again after ibv_req_notify_cq",
		    name, held, sleeper);
	else if (cq->arming == ARMING_SOLICITED && cq->completions)
		say(SLEEP,
		    "%s holds %s%s, but the CQ is armed only for a new, solicited completion", name,
		    held, sleeper);
	else if (cq->arming == ARMING_OFF && cq->sleepers &&
		 (cq->completions || !has_armed_sibling(process, cq)))
		say(SLEEP,
		    "%s is not armed, but a thread sleeps on its channel in ibv_get_cq_event; the "
		    "CQ holds %s",
		    name, held);
	else if (cq->completions)
		say(COMPLETION, "%s holds %s%s", name, held,
		    cq->arming == ARMING_OFF ? ", and is not armed" : "");
}

/* The CM */

static bool is_request_of(const struct status_record *child, const struct status_record *id)
{
	return strcmp(address_text(&child->remote.any).text, address_text(&id->local.any).text) ==
	       0;
}

static const char *fate_of_request(const struct status_record *child)
{
	return child->is_unfetched ? "has not fetched it with rdma_get_cm_event"
				   : "has fetched it, but has neither accepted nor rejected it";
}

static bool is_unanswered(const struct status_record *id)
{
	return record_is_in(id, "REQ_RCVD") || record_is_in(id, "SIDR_REQ_RCVD");
}

static const char *silent_listener(const struct process *process, const struct status_record *id)
{
	const struct holder *owner;

	for_each_element(const struct process, other, scene.processes)
		for_each_element(const struct endpoint, endpoint, other->endpoints)
			if (is_unanswered(&endpoint->id) && is_request_of(&endpoint->id, id))
				return text("; %s %s", name_of(other),
					    fate_of_request(&endpoint->id));
	owner = scene_silent_holder(process, id, id->peer);
	return owner ? text("; %s %s", holder_name(owner), silence_of(owner)) : "";
}

static void explain_id(const struct process *process, const struct status_record *id)
{
	const char *name = name_of(process), *peer = text("%s", address_text(&id->remote.any).text);

	if (record_is_in(id, "LISTEN"))
		say(LISTEN, "%s listens on %s", name, address_text(&id->local.any).text);
	else if (record_is_in(id, "REQ_SENT") || record_is_in(id, "MRA_REQ_RCVD") ||
		 record_is_in(id, "SIDR_REQ_SENT"))
		say(HANDSHAKE, "%s waits for an answer to its connection request to %s%s", name,
		    peer, silent_listener(process, id));
	else if (is_unanswered(id) && !id->is_unfetched)
		say(HANDSHAKE,
		    "%s has fetched a connection request from %s, but has neither accepted nor "
		    "rejected it",
		    name, peer);
	else if (record_is_in(id, "REP_SENT") || record_is_in(id, "MRA_REP_RCVD"))
		say(HANDSHAKE, "%s has accepted %s, and waits for that end to finish connecting",
		    name, peer);
	else if (record_is_in(id, "REP_RCVD"))
		say(HANDSHAKE,
		    "%s has been accepted by %s, but has not fetched that event or has not called "
		    "rdma_establish",
		    name, peer);
	else if (record_is_in(id, "DREQ_SENT"))
		say(HANDSHAKE, "%s has called rdma_disconnect, and waits for %s to do the same",
		    name, peer);
}

/* Processes */

static void explain_endpoint(const struct process *process, const struct endpoint *endpoint)
{
	struct end end = { process, &endpoint->qp };

	explain_id(process, &endpoint->id);
	if (end.qp->queues.wait)
		explain_send(end);
	else if (waits_to_receive(end))
		explain_receive(end);
}

static void explain_process(const struct process *process)
{
	unsigned busy_count = 0;

	for_each_element(const struct endpoint, endpoint, process->endpoints)
		if (scene_endpoint_is_still(process, endpoint))
			explain_endpoint(process, endpoint);
		else
			busy_count++;
	for_each_element(const struct status_cq, cq, process->cqs)
		if (scene_cq_is_still(process, cq->handle))
			explain_cq(process, cq);
	for_each_element(const struct status_events, events, process->events) {
		g_autofree char *unfetched = survey_events_text(events);

		if (scene_events_are_still(process, events))
			say(EVENT, "%s has not fetched %s", name_of(process), unfetched);
	}
	if (busy_count)
		say(BUSY, "%s is still making progress on %s", name_of(process),
		    counted(busy_count, "endpoint"));
}

static const char *life_of(const struct holder *holder)
{
	g_autofree char *status = NULL;

	g_file_get_contents(text("/proc/%d/status", holder->pid), &status, NULL, NULL);
	if (!status || (strstr(status, "\nState:\tZ") && strstr(status, "\nThreads:\t1\n")))
		return "has ended, and its parent has not waited for it";
	return holder->is_stopped ? "is stopped" : "has not ended either";
}

static void explain_all(void)
{
	unsigned subject_count = 0;

	for_each_element(const struct process, process, scene.processes) {
		if (!scene_involves(process))
			continue;
		subject_count++;
		if (!process->has_answered)
			say(SILENT, "%s %s", name_of(process), silence_of(&process->holder));
		else
			explain_process(process);
	}
	if (!subject_count)
		say(SILENT, "no process of the run is seen to have a QP or a listener on the "
			    "software device");
	for_each_element(const struct holder, member, scene.tree)
		if (!scene_find(member->pid))
			say(OTHER, "%s %s", holder_name(member), life_of(member));
}

static json_t *take_sentences(void)
{
	json_t *sentences = json_array();

	for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
		g_autoptr(GPtrArray) these = said[kind];
		unsigned shown = MIN(these->len, (unsigned)MAX_SENTENCES_OF_A_KIND);

		for (unsigned i = 0; i < shown; i++)
			json_array_append_new(sentences, json_string(these->pdata[i]));
		if (these->len > shown)
			json_array_append_new(
				sentences,
				json_string(text("and %u more of that kind", these->len - shown)));
	}
	return sentences;
}

json_t *stuck_explain(void)
{
	json_t *sentences;

	scene_take();
	texts = g_ptr_array_new_with_free_func(g_free);
	for (enum kind kind = 0; kind < KIND_COUNT; kind++)
		said[kind] = g_ptr_array_new();
	explain_all();
	sentences = take_sentences();
	g_ptr_array_unref(texts);
	scene_free();
	return sentences;
}

void stuck_print(const json_t *sentences)
{
	json_t *sentence;
	size_t i;

	json_array_foreach(sentences, i, sentence)
		fprintf(stderr, "  %s\n", json_string_value(sentence));
}

#include "scene.h"

#include <stdlib.h>
#include <sys/un.h>

#include "process_tree.h"

struct slot_holder {
	unsigned slot;
	struct holder holder;
};

struct scene scene;

enum { WATCHING_MS = 200 };

static GHashTable *earlier;  /* the keys of the first survey's endpoints and events */
static GHashTable *busy_cqs; /* their keys */
static GArray *ends;	     /* a struct end for each QP, by number */
static GArray *slots;	     /* of struct slot_holder, or NULL until it is needed */

/* The other end */

bool have_same_ip(const union address *a, const union address *b)
{
	union ibv_gid first = address_gid(&a->any), second = address_gid(&b->any);

	return gid_equal(&first, &second);
}

/* QP numbers and slots are unique only within a host. */
static bool may_be_peer(const struct process *process, const struct status_record *record,
			const struct holder *other)
{
	bool is_same_host = strcmp(process->holder.host, other->host) == 0;

	if (record->peer != PEER_OTHER_HOST)
		return is_same_host;
	return !is_same_host || have_same_ip(&record->local, &record->remote);
}

static int by_number(const void *a, const void *b)
{
	uint32_t left = ((const struct end *)a)->qp->qpn, right = ((const struct end *)b)->qp->qpn;

	return (left > right) - (left < right);
}

static void list_ends(void)
{
	for_each_element(const struct process, process, scene.processes)
		for_each_element(const struct endpoint, endpoint, process->endpoints)
			if (endpoint->qp.kind)
				g_array_append_vals(ends, &(struct end){ process, &endpoint->qp },
						    1);
	g_array_sort(ends, by_number);
}

struct end scene_peer_of(struct end end)
{
	const struct end key = { .qp = &(struct status_record){ .qpn = end.qp->remote_qpn } };
	const struct end *first = (struct end *)ends->data, *last = first + ends->len - 1;
	const struct end *other = bsearch(&key, first, ends->len, sizeof(key), by_number);

	while (other && other > first && !by_number(other - 1, &key))
		other--;
	for (; other && other <= last && !by_number(other, &key); other++)
		if (record_has_peer(other->qp) && end.qp->peer == PEER_OTHER_HOST
			    ? have_same_ip(&other->qp->local, &end.qp->remote)
			    : may_be_peer(end.process, end.qp, &other->process->holder))
			return *other;
	return (struct end){ 0 };
}

static void add_slot(const struct holder *holder, int fd, void *unused)
{
	struct sockaddr_un address = { 0 };
	const char *number;

	getpeername(fd, &address, &(socklen_t){ sizeof(address) - 1 });
	number = strrchr(&address.sun_path[1], '/');
	if (number)
		g_array_append_vals(
			slots, &(struct slot_holder){ strtoul(number + 1, NULL, 10), *holder }, 1);
}

const struct holder *scene_silent_holder(const struct process *process,
					 const struct status_record *record, unsigned slot)
{
	if (!slots) {
		slots = g_array_new(false, false, sizeof(struct slot_holder));
		holders_connect("slot/", add_slot, NULL);
	}
	for_each_element(const struct slot_holder, each, slots) {
		if (each->slot == slot && may_be_peer(process, record, &each->holder)) {
			const struct process *asked = scene_find(each->holder.pid);

			return asked && asked->has_answered ? NULL : &each->holder;
		}
	}
	return NULL;
}

/* Processes */

const struct process *scene_find(pid_t pid)
{
	for_each_element(const struct process, process, scene.processes)
		if (process->holder.pid == pid)
			return process;
	return NULL;
}

static bool is_ours(const struct process *process)
{
	for_each_element(const struct holder, member, scene.tree)
		if (member->pid == process->holder.pid)
			return true;
	return false;
}

bool scene_involves(const struct process *process)
{
	for_each_element(const struct endpoint, endpoint, process->endpoints) {
		struct end end = { process, &endpoint->qp };
		const struct process *peer =
			record_has_peer(end.qp) ? scene_peer_of(end).process : NULL;

		if (peer && is_ours(peer))
			return true;
	}
	return is_ours(process);
}

/* What has changed between the surveys. A key stands for one object in one state. */

static char *endpoint_key(const struct process *process, const struct endpoint *endpoint)
{
	const struct status_record *id = &endpoint->id, *qp = &endpoint->qp;

	return g_strdup_printf("%d %s %s %u %s %u %d", process->holder.pid, id->state,
			       id->kind ? address_text(&id->remote.any).text : "",
			       id->qpn | qp->qpn, qp->state, qp->queues.progress,
			       qp->queues.sends > 0);
}

static char *events_key(const struct process *process, const struct status_events *events)
{
	return g_strdup_printf("%d events %u %u %s", process->holder.pid, events->source,
			       events->cq, events->name);
}

static char *cq_key(const struct process *process, uint32_t handle)
{
	return g_strdup_printf("%d %u", process->holder.pid, handle);
}

/* Frees @key. */
static bool has_key(GHashTable *set, char *key)
{
	bool is_found = g_hash_table_contains(set, key);

	g_free(key);
	return is_found;
}

bool scene_endpoint_is_still(const struct process *process, const struct endpoint *endpoint)
{
	return has_key(earlier, endpoint_key(process, endpoint));
}

bool scene_cq_is_still(const struct process *process, uint32_t handle)
{
	return !has_key(busy_cqs, cq_key(process, handle));
}

bool scene_events_are_still(const struct process *process, const struct status_events *events)
{
	return has_key(earlier, events_key(process, events)) &&
	       (events->source != SOURCE_COMPLETION || scene_cq_is_still(process, events->cq));
}

static void take_first_survey(void)
{
	g_autoptr(GArray) processes = survey_take();

	earlier = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	for_each_element(const struct process, process, processes) {
		for_each_element(const struct endpoint, endpoint, process->endpoints)
			g_hash_table_add(earlier, endpoint_key(process, endpoint));
		for_each_element(const struct status_events, events, process->events)
			g_hash_table_add(earlier, events_key(process, events));
	}
}

static void list_busy_cqs(const struct process *process)
{
	for_each_element(const struct endpoint, endpoint, process->endpoints) {
		if (endpoint->qp.kind && !scene_endpoint_is_still(process, endpoint)) {
			g_hash_table_add(busy_cqs, cq_key(process, endpoint->qp.queues.send_cq));
			g_hash_table_add(busy_cqs, cq_key(process, endpoint->qp.queues.recv_cq));
		}
	}
}

void scene_take(void)
{
	take_first_survey();
	g_usleep(WATCHING_MS * G_TIME_SPAN_MILLISECOND);
	scene = (struct scene){ process_tree_list(), survey_take() };
	busy_cqs = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	for_each_element(const struct process, process, scene.processes)
		list_busy_cqs(process);
	ends = g_array_new(false, false, sizeof(struct end));
	list_ends();
}

void scene_free(void)
{
	g_clear_pointer(&slots, g_array_unref);
	g_array_unref(ends);
	g_hash_table_unref(busy_cqs);
	g_hash_table_unref(earlier);
	g_array_unref(scene.processes);
	g_array_unref(scene.tree);
}

#include "scene.h"

#include <stdlib.h>
#include <sys/un.h>

#include "process_tree.h"

struct slot_holder {
	unsigned slot;
	struct holder holder;
};

struct scene scene;

static GArray *earlier; /* a survey from before scene.processes */
static GArray *ends;	/* a struct end for each QP, by number */
static GArray *slots;	/* of struct slot_holder, or NULL until it is needed */

/* The other end */

static bool have_same_ip(const union address *a, const union address *b)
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

static const struct process *find_process(const GArray *survey, pid_t pid)
{
	for_each_element(const struct process, process, survey)
		if (process->holder.pid == pid)
			return process;
	return NULL;
}

const struct process *scene_find(pid_t pid)
{
	return find_process(scene.processes, pid);
}

static uint32_t progress_of(const struct process *process)
{
	uint32_t sum = 0;

	for_each_element(const struct endpoint, endpoint, process->endpoints)
		sum += endpoint->qp.qpn + endpoint->qp.queues.progress;
	return sum;
}

bool scene_is_busy(const struct process *process)
{
	const struct process *before = find_process(earlier, process->holder.pid);

	return before && before->has_answered && progress_of(before) != progress_of(process);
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

void scene_take(void)
{
	earlier = survey_take();
	g_usleep(SCENE_WATCHING_MS * G_TIME_SPAN_MILLISECOND);
	scene = (struct scene){ process_tree_list(), survey_take() };
	ends = g_array_new(false, false, sizeof(struct end));
	list_ends();
}

void scene_free(void)
{
	g_clear_pointer(&slots, g_array_unref);
	g_array_unref(ends);
	g_array_unref(earlier);
	g_array_unref(scene.processes);
	g_array_unref(scene.tree);
}

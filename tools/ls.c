/* urcm ls: prints the status of each process as JSON, or as tables of the same values. */
#include <jansson.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/names.h"
#include "command.h"
#include "survey.h"

/* As JSON */

static const char *space_name(uint32_t space)
{
	if (space == RDMA_PS_TCP || space == RDMA_PS_UDP)
		return space == RDMA_PS_TCP ? "tcp" : "udp";
	return space ? "ib" : NULL;
}

/* A QP that is connected without the CM has no ports. */
static json_t *address_json(const struct status_record *record, const union address *address)
{
	union ibv_gid gid = address_gid(&address->any);

	if (!address_size(&address->any))
		return NULL;
	return json_string(record->kind == STATUS_ID ? address_text(&address->any).text
						     : gid_text(&gid).text);
}

static json_t *drops_json(const uint64_t drops[DROP_REASON_COUNT])
{
	json_t *object = json_object();

	for (enum drop_reason reason = 0; reason < DROP_REASON_COUNT; reason++)
		if (drops[reason])
			json_object_set_new(object, drop_name(reason),
					    json_integer((json_int_t)drops[reason]));
	return object;
}

static json_t *cq_handle_json(uint32_t handle)
{
	return handle == STATUS_NO_CQ ? NULL : json_integer(handle);
}

static json_t *queues_json(const struct status_record *qp)
{
	static const char *const waits[WAIT_COUNT] = {
		[WAIT_RECEIVE] = "RNR", [WAIT_ACK] = "ACK", [WAIT_RTS] = "RTS", [WAIT_TURN] = "turn"
	};
	const struct status_queues *queues = &qp->queues;

	/* clang-format off */
	return json_pack("{s:o? s:o? s:s? s:o? s:o? s:o?}",
		"outstanding_sends", qp->kind ? json_integer(queues->sends) : NULL,
		"posted_receives",   qp->kind ? json_integer(queues->receives) : NULL,
		"waits_for",         waits[queues->wait],
		"waited_ms",         queues->waited_ns ? json_integer(queues->waited_ns / NS_PER_MS) : NULL,
		"send_cq",           qp->kind ? cq_handle_json(queues->send_cq) : NULL,
		"recv_cq",           qp->kind ? cq_handle_json(queues->recv_cq) : NULL);
	/* clang-format on */
}

static json_t *endpoint_json(const struct endpoint *endpoint)
{
	const struct status_record *id = &endpoint->id, *qp = &endpoint->qp;
	const struct status_record *id_or_qp = id->kind ? id : qp;
	const char *carrier = id_or_qp->peer == PEER_OTHER_HOST ? "udp" : "shm";
	json_t *object, *queues = queues_json(qp);

	/* clang-format off */
	object = json_pack("{s:s? s:o? s:o? s:s? s:s? s:o? s:o? s:s? s:s? s:I s:I s:I s:o}",
		"port_space",      space_name(id->port_space),
		"local",           address_json(id_or_qp, &id_or_qp->local),
		"peer",            address_json(id_or_qp, &id_or_qp->remote),
		"cm_state",        id->kind ? id->state : NULL,
		"qp_type",         id_or_qp->qp_type ? qp_type_name(id_or_qp->qp_type) : NULL,
		"qpn",             id_or_qp->qpn ? json_integer(id_or_qp->qpn) : NULL,
		"peer_qpn",        id_or_qp->remote_qpn ? json_integer(id_or_qp->remote_qpn) : NULL,
		"qp_state",        qp->kind ? qp->state : NULL,
		"carrier",         address_size(&id_or_qp->remote.any) ? carrier : NULL,
		"bytes_sent",      (json_int_t)qp->sent_bytes,
		"bytes_received",  (json_int_t)qp->received_bytes,
		"retransmissions", (json_int_t)id->resent + (json_int_t)qp->resent,
		"drops",           drops_json(qp->drops));
	/* clang-format on */
	json_object_update(object, queues);
	json_decref(queues);
	return object;
}

static json_t *cq_json(const struct status_cq *cq)
{
	static const char *const armings[ARMING_COUNT] = {
		[ARMING_OFF] = "no", [ARMING_SOLICITED] = "solicited", [ARMING_ON] = "yes"
	};

	return json_pack("{s:I s:I s:s? s:I}", "cq", (json_int_t)cq->handle, "unpolled_completions",
			 (json_int_t)cq->completions, "armed", armings[cq->arming], "sleepers",
			 (json_int_t)cq->sleepers);
}

static json_t *events_json(const struct status_events *events)
{
	static const char *const sources[SOURCE_COUNT] = { "cm", "completion", "async" };

	return json_pack("{s:s s:I s:s? s:o?}", "kind", sources[events->source], "count",
			 (json_int_t)events->count, "oldest",
			 events->source == SOURCE_CM ? events->name : NULL, "cq",
			 events->source == SOURCE_COMPLETION ? json_integer(events->cq) : NULL);
}

static json_t *process_json(const struct process *process)
{
	const struct holder *holder = &process->holder;
	const char *why_unanswered = holder->is_stopped ? "stopped" : "silent";
	g_autofree char *name = g_utf8_make_valid(holder->name, -1);
	json_t *endpoints = json_array(), *cqs = json_array(), *unfetched = json_array();

	for_each_element(const struct endpoint, endpoint, process->endpoints)
		json_array_append_new(endpoints, endpoint_json(endpoint));
	for_each_element(const struct status_cq, cq, process->cqs)
		json_array_append_new(cqs, cq_json(cq));
	for_each_element(const struct status_events, events, process->events)
		json_array_append_new(unfetched, events_json(events));
	/* clang-format off */
	return json_pack("{s:s* s:i s:s s:I s:s s:o s:o s:o s:o}",
		"host",             *holder->host ? holder->host : NULL,
		"pid",              holder->pid,
		"name",             name,
		"uid",              (json_int_t)holder->user,
		"state",            process->has_answered ? "running" : why_unanswered,
		"drops",            drops_json(process->drops),
		"endpoints",        endpoints,
		"cqs",              cqs,
		"unfetched_events", unfetched);
	/* clang-format on */
}

static void print_json(const GArray *processes)
{
	json_t *array = json_array();

	for_each_element(const struct process, process, processes)
		json_array_append_new(array, process_json(process));
	json_dumpf(array, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
	putchar('\n');
	json_decref(array);
}

/* As tables */

struct column {
	const char *title, *key;
};

/* Each table starts with HOST if there are several, PID and PROCESS. These columns follow. */
static const struct column endpoint_columns[] = {
	{ "SPACE", "port_space" },
	{ "LOCAL", "local" },
	{ "PEER", "peer" },
	{ "CM", "cm_state" },
	{ "TYPE", "qp_type" },
	{ "QPN", "qpn" },
	{ "QP", "qp_state" },
	{ "VIA", "carrier" },
	{ "SENT", "bytes_sent" },
	{ "RECEIVED", "bytes_received" },
	{ "RESENT", "retransmissions" },
	{ "DROPS", "drops" },
	{ "SENDS", "outstanding_sends" },
	{ "RECVS", "posted_receives" },
	{ "WAITS", "waits_for" },
	{ 0 },
};

static const struct column cq_columns[] = {
	{ "CQ", "cq" },
	{ "UNPOLLED", "unpolled_completions" },
	{ "ARMED", "armed" },
	{ "SLEEPERS", "sleepers" },
	{ 0 },
};

static char *value_text(json_t *value, bool is_hex)
{
	const char *reason;
	json_t *count;
	GString *text;

	if (json_is_integer(value))
		return g_strdup_printf(is_hex ? "%#llx" : "%lld", json_integer_value(value));
	if (!json_object_size(value))
		return g_strdup(json_is_string(value) ? json_string_value(value) : "-");
	text = g_string_new("");
	json_object_foreach(value, reason, count)
		g_string_append_printf(text, "%s%s=%lld", text->len ? "," : "", reason,
				       json_integer_value(count));
	return g_string_free(text, false);
}

/* Without a @process, this adds the titles. */
static void add_line(GPtrArray *cells, const struct column *columns, bool has_hosts,
		     const struct process *process, const json_t *object)
{
	if (has_hosts)
		g_ptr_array_add(cells, g_strdup(!process		? "HOST"
						: *process->holder.host ? process->holder.host
									: "-"));
	g_ptr_array_add(cells,
			process ? g_strdup_printf("%d", process->holder.pid) : g_strdup("PID"));
	g_ptr_array_add(cells, g_strdup(process ? process->holder.label : "PROCESS"));
	for (const struct column *column = columns; column->title; column++)
		g_ptr_array_add(cells, process ? value_text(json_object_get(object, column->key),
							    strcmp(column->key, "qpn") == 0)
					       : g_strdup(column->title));
}

static void print_cells(const GPtrArray *cells, unsigned column_count)
{
	int *widths = g_new0(int, column_count);

	for (unsigned i = 0; i < cells->len; i++)
		widths[i % column_count] =
			MAX(widths[i % column_count], (int)strlen(cells->pdata[i]));
	for (unsigned i = 0; i < cells->len; i++)
		if ((i + 1) % column_count)
			printf("%-*s ", widths[i % column_count], (char *)cells->pdata[i]);
		else
			puts(cells->pdata[i]);
	g_free(widths);
}

/* Print a line for each element of the array @member, in the JSON of each process. */
static void print_table(const GArray *processes, const char *member, const struct column *columns)
{
	g_autoptr(GPtrArray) cells = g_ptr_array_new_with_free_func(g_free);
	bool has_hosts = false;
	unsigned column_count;

	for_each_element(const struct process, process, processes)
		has_hosts |= *process->holder.host != '\0';
	add_line(cells, columns, has_hosts, NULL, NULL);
	column_count = cells->len;
	for_each_element(const struct process, process, processes) {
		json_t *whole = process_json(process), *object;
		size_t i;

		json_array_foreach(json_object_get(whole, member), i, object)
			add_line(cells, columns, has_hosts, process, object);
		json_decref(whole);
	}
	print_cells(cells, column_count);
}

static void print_notes(const struct process *process)
{
	const struct holder *holder = &process->holder;
	g_autofree char *name = g_strdup_printf("%s%s%d %s", holder->host, *holder->host ? " " : "",
						holder->pid, holder->label);
	json_t *drops = drops_json(process->drops);
	g_autofree char *text = value_text(drops, false);

	if (!process->has_answered)
		printf("%s %s\n", name,
		       holder->is_stopped ? "is stopped, and cannot answer" : "does not answer");
	else if (json_object_size(drops))
		printf("%s has dropped in all: %s\n", name, text);
	json_decref(drops);
	for_each_element(const struct status_events, events, process->events) {
		g_autofree char *unfetched = survey_events_text(events);

		printf("%s has not fetched %s\n", name, unfetched);
	}
}

static void print_tables(const GArray *processes)
{
	bool has_cqs = false;

	print_table(processes, "endpoints", endpoint_columns);
	for_each_element(const struct process, process, processes) {
		print_notes(process);
		has_cqs |= process->cqs->len > 0;
	}
	if (has_cqs) {
		putchar('\n');
		print_table(processes, "cqs", cq_columns);
	}
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
	if (key != 'j')
		return ARGP_ERR_UNKNOWN;
	*(bool *)state->input = true;
	return 0;
}

int ls_main(int argc, char **argv)
{
	static const struct argp_option options[] = { { "json", 'j', NULL, 0, "Print JSON" },
						      { 0 } };
	static const struct argp argp = {
		options, parse_option, NULL,
		"List your listeners, connections, QPs and CQs on the software device, in this "
		"network "
		"namespace. Root sees those of all users."
		"\vFor the kernel's devices, use 'rdma resource show cm_id'."
	};
	bool wants_json = false;
	g_autoptr(GArray) processes = NULL;

	parse_arguments(&argp, argc, argv, &wants_json);
	json_set_alloc_funcs(g_malloc, g_free);
	processes = survey_take();
	(wants_json ? print_json : print_tables)(processes);
	return EXIT_SUCCESS;
}

/* urcm ls: prints the status of each process as JSON, or as a table of the same values. */
#include <fcntl.h>
#include <jansson.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/fd_passing.h"
#include "command.h"
#include "holders.h"
#include "process/status.h"

/* An id with its QP, or either one alone. A missing record is all zero. */
struct endpoint {
	struct status_record id, qp;
};

struct process {
	struct holder holder;
	bool has_answered;
	uint64_t drops[DROP_REASON_COUNT];
	GArray *endpoints;
};

/* Asking the processes */

enum { REPLY_TIMEOUT_MS = 1000, MAX_RECORDS = 1 << 22 };

/* The reply is untrusted, so accept only a memfd: reading any other file might block. */
static FILE *receive_report(int fd)
{
	char greeting[sizeof(STATUS_GREETING)];
	int report;

	poll(&(struct pollfd){ fd, POLLIN }, 1, REPLY_TIMEOUT_MS);
	report = fd_receive(fd, greeting, sizeof(greeting));
	if (report < 0)
		return NULL;
	if (memcmp(greeting, STATUS_GREETING, sizeof(greeting)) == 0 &&
	    fcntl(report, F_GET_SEALS) >= 0 && lseek(report, 0, SEEK_SET) == 0)
		return fdopen(report, "r");
	close(report);
	return NULL;
}

static void read_records(struct process *process, FILE *report)
{
	struct status_record record;

	for (int i = 0; i < MAX_RECORDS && fread(&record, sizeof(record), 1, report); i++) {
		struct endpoint endpoint = { 0 };

		record.state[sizeof(record.state) - 1] = '\0';
		g_strcanon(record.state, G_CSET_A_2_Z, '_');
		*(record.kind == STATUS_ID ? &endpoint.id : &endpoint.qp) = record;
		if (record.kind == STATUS_PROCESS)
			memcpy(process->drops, record.drops, sizeof(record.drops));
		else
			g_array_append_val(process->endpoints, endpoint);
	}
}

/* Listeners have no QP number, so they sort first. A QP sorts just after its id. */
static int by_qp_number(const void *left, const void *right)
{
	const struct endpoint *a = left, *b = right;
	int64_t difference = (int64_t)(a->id.qpn | a->qp.qpn) - (b->id.qpn | b->qp.qpn);

	return difference ? (difference > 0) - (difference < 0) : a->qp.kind - b->qp.kind;
}

static void join_ids_and_qps(GArray *endpoints)
{
	struct endpoint *all = (struct endpoint *)endpoints->data;
	unsigned kept = 0;

	g_array_sort(endpoints, by_qp_number);
	for (unsigned i = 0; i < endpoints->len; i++)
		if (kept && all[i].qp.kind && all[i].qp.qpn == all[kept - 1].id.qpn)
			all[kept - 1].qp = all[i].qp;
		else
			all[kept++] = all[i];
	g_array_set_size(endpoints, kept);
}

static void query_process(const struct holder *holder, int fd, void *processes)
{
	struct process process = { *holder };
	FILE *report;

	if (geteuid() != 0 && holder->user != geteuid())
		return;
	process.endpoints = g_array_new(false, false, sizeof(struct endpoint));
	report = holder->is_stopped ? NULL : receive_report(fd);
	if (report) {
		process.has_answered = true;
		read_records(&process, report);
		join_ids_and_qps(process.endpoints);
		fclose(report);
	}
	g_array_append_val(processes, process);
}

static int by_pid(const void *a, const void *b)
{
	return ((const struct process *)a)->holder.pid - ((const struct process *)b)->holder.pid;
}

static void clear_process(void *process)
{
	g_array_unref(((struct process *)process)->endpoints);
}

/* As JSON */

static const char *space_name(uint32_t space)
{
	if (space == RDMA_PS_TCP || space == RDMA_PS_UDP)
		return space == RDMA_PS_TCP ? "tcp" : "udp";
	return space ? "ib" : NULL;
}

static const char *type_name(uint32_t type)
{
	static const char *const names[] = { [IBV_QPT_RC] = "RC",
					     [IBV_QPT_UC] = "UC",
					     [IBV_QPT_UD] = "UD",
					     [IBV_QPT_XRC_SEND] = "XRC_SEND",
					     [IBV_QPT_XRC_RECV] = "XRC_RECV" };

	return type < G_N_ELEMENTS(names) ? names[type] : NULL;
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

static json_t *endpoint_json(const struct endpoint *endpoint)
{
	const struct status_record *id = &endpoint->id, *qp = &endpoint->qp;
	const struct status_record *id_or_qp = id->kind ? id : qp;
	const char *carrier = id_or_qp->peer == PEER_OTHER_HOST ? "udp" : "shm";

	/* clang-format off */
	return json_pack("{s:s? s:o? s:o? s:s? s:s? s:o? s:o? s:s? s:s? s:I s:I s:I s:o}",
		"port_space",      space_name(id->port_space),
		"local",           address_json(id_or_qp, &id_or_qp->local),
		"peer",            address_json(id_or_qp, &id_or_qp->remote),
		"cm_state",        id->kind ? id->state : NULL,
		"qp_type",         type_name(id_or_qp->qp_type),
		"qpn",             id_or_qp->qpn ? json_integer(id_or_qp->qpn) : NULL,
		"peer_qpn",        id_or_qp->remote_qpn ? json_integer(id_or_qp->remote_qpn) : NULL,
		"qp_state",        qp->kind ? qp->state : NULL,
		"carrier",         address_size(&id_or_qp->remote.any) ? carrier : NULL,
		"bytes_sent",      (json_int_t)qp->sent_bytes,
		"bytes_received",  (json_int_t)qp->received_bytes,
		"retransmissions", (json_int_t)id->resent + (json_int_t)qp->resent,
		"drops",           drops_json(qp->drops));
	/* clang-format on */
}

static json_t *process_json(const struct process *process)
{
	const struct holder *holder = &process->holder;
	const char *why_unanswered = holder->is_stopped ? "stopped" : "silent";
	g_autofree char *name = g_utf8_make_valid(holder->name, -1);
	json_t *endpoints = json_array();

	for (unsigned i = 0; i < process->endpoints->len; i++)
		json_array_append_new(endpoints, endpoint_json(&g_array_index(process->endpoints,
									      struct endpoint, i)));
	return json_pack("{s:i s:s s:I s:s s:o s:o}", "pid", holder->pid, "name", name, "uid",
			 (json_int_t)holder->user, "state",
			 process->has_answered ? "running" : why_unanswered, "drops",
			 drops_json(process->drops), "endpoints", endpoints);
}

static void print_json(const struct process *processes, unsigned count)
{
	json_t *array = json_array();

	for (unsigned i = 0; i < count; i++)
		json_array_append_new(array, process_json(&processes[i]));
	json_dumpf(array, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
	putchar('\n');
	json_decref(array);
}

/* As a table */

static struct column {
	const char *title, *key;
	int width;
} columns[] = {
	{ "PID" },
	{ "PROCESS" },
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
};

enum { COLUMN_COUNT = G_N_ELEMENTS(columns) };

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

static void add_cell(GPtrArray *cells, char *text)
{
	struct column *column = &columns[cells->len % COLUMN_COUNT];

	column->width = MAX(column->width, (int)strlen(text));
	g_ptr_array_add(cells, text);
}

static void add_lines(GPtrArray *cells, const struct process *process)
{
	for (unsigned i = 0; i < process->endpoints->len; i++) {
		json_t *endpoint =
			endpoint_json(&g_array_index(process->endpoints, struct endpoint, i));

		add_cell(cells, g_strdup_printf("%d", process->holder.pid));
		add_cell(cells, g_strdup(process->holder.label));
		for (const struct column *column = &columns[2]; column < &columns[COLUMN_COUNT];
		     column++)
			add_cell(cells, value_text(json_object_get(endpoint, column->key),
						   strcmp(column->key, "qpn") == 0));
		json_decref(endpoint);
	}
}

static void print_process_note(const struct process *process)
{
	const struct holder *holder = &process->holder;
	json_t *drops = drops_json(process->drops);
	g_autofree char *text = value_text(drops, false);

	if (!process->has_answered)
		printf("%d %s %s\n", holder->pid, holder->label,
		       holder->is_stopped ? "is stopped, and cannot answer" : "does not answer");
	else if (json_object_size(drops))
		printf("%d %s has dropped in all: %s\n", holder->pid, holder->label, text);
	json_decref(drops);
}

static void print_table(const struct process *processes, unsigned count)
{
	g_autoptr(GPtrArray) cells = g_ptr_array_new_with_free_func(g_free);

	for (unsigned i = 0; i < COLUMN_COUNT; i++)
		add_cell(cells, g_strdup(columns[i].title));
	for (unsigned i = 0; i < count; i++)
		add_lines(cells, &processes[i]);
	for (unsigned i = 0; i < cells->len; i++)
		if ((i + 1) % COLUMN_COUNT)
			printf("%-*s ", columns[i % COLUMN_COUNT].width, (char *)cells->pdata[i]);
		else
			puts(cells->pdata[i]);
	for (unsigned i = 0; i < count; i++)
		print_process_note(&processes[i]);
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
		"List your listeners, connections and QPs on the software device, in this network "
		"namespace. Root sees those of all users."
		"\vFor the kernel's devices, use 'rdma resource show cm_id'."
	};
	bool wants_json = false;
	g_autoptr(GArray) processes = g_array_new(false, false, sizeof(struct process));

	parse_arguments(&argp, argc, argv, &wants_json);
	json_set_alloc_funcs(g_malloc, g_free);
	g_array_set_clear_func(processes, clear_process);
	holders_connect("status/", query_process, processes);
	g_array_sort(processes, by_pid);
	(wants_json ? print_json : print_table)((struct process *)processes->data, processes->len);
	return EXIT_SUCCESS;
}

#include "survey.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd_passing.h"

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

static void add_record(struct process *process, const struct status_record *record)
{
	if (record->kind == STATUS_PROCESS)
		memcpy(process->drops, record->drops, sizeof(record->drops));
	else if (record->kind == STATUS_ID)
		g_array_append_vals(process->endpoints, &(struct endpoint){ .id = *record }, 1);
	else if (record->kind == STATUS_QP && record->queues.wait < WAIT_COUNT)
		g_array_append_vals(process->endpoints, &(struct endpoint){ .qp = *record }, 1);
	else if (record->kind == STATUS_CQ && record->cq.arming < ARMING_COUNT)
		g_array_append_val(process->cqs, record->cq);
	else if (record->kind == STATUS_EVENTS && record->events.source < SOURCE_COUNT)
		g_array_append_val(process->events, record->events);
}

static void clean_name(char *name, size_t size)
{
	name[size - 1] = '\0';
	g_strcanon(name, G_CSET_A_2_Z, '_');
}

static void read_records(struct process *process, FILE *report)
{
	struct status_record record;

	for (int i = 0; i < MAX_RECORDS && fread(&record, sizeof(record), 1, report); i++) {
		clean_name(record.state, sizeof(record.state));
		if (record.kind == STATUS_EVENTS)
			clean_name(record.events.name, sizeof(record.events.name));
		add_record(process, &record);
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
	process.cqs = g_array_new(false, false, sizeof(struct status_cq));
	process.events = g_array_new(false, false, sizeof(struct status_events));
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

static void clear_process(void *element)
{
	struct process *process = element;

	g_array_unref(process->endpoints);
	g_array_unref(process->cqs);
	g_array_unref(process->events);
}

GArray *survey_take(void)
{
	GArray *processes = g_array_new(false, false, sizeof(struct process));

	g_array_set_clear_func(processes, clear_process);
	holders_connect("status/", query_process, processes);
	g_array_sort(processes, by_pid);
	return processes;
}

char *survey_events_text(const struct status_events *events)
{
	const char *plural = events->count == 1 ? "" : "s";

	if (events->source == SOURCE_ASYNC)
		return g_strdup_printf("%u asynchronous event%s", events->count, plural);
	if (events->source == SOURCE_COMPLETION)
		return g_strdup_printf("%u completion event%s of CQ %u", events->count, plural,
				       events->cq);
	if (events->count == 1)
		return g_strdup_printf("the CM event %s", events->name);
	return g_strdup_printf("%u CM events, of which the oldest is %s", events->count,
			       events->name);
}

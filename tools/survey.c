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

GArray *survey_take(void)
{
	GArray *processes = g_array_new(false, false, sizeof(struct process));

	g_array_set_clear_func(processes, clear_process);
	holders_connect("status/", query_process, processes);
	g_array_sort(processes, by_pid);
	return processes;
}

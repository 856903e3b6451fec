/* urcm doctor: its checks, in order. Those that make RDMA calls are in the probe module. */
#include <err.h>
#include <errno.h>
#include <glob.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/items.h"
#include "base/setting.h"
#include "carrier/tap/fault_plan.h"
#include "holders.h"
#include "host/adapter.h"
#include "host/nic_list.h"
#include "host/scratch.h"
#include "library.h"
#include "strict/checks.h"
#include "strict/suppressions.h"
#include "wire/icrc.h"

static unsigned problems;

static void report(bool is_ok, const char *topic, const char *text, ...)
{
	va_list arguments;

	problems += !is_ok;
	printf("%-7s %-9s  ", is_ok ? "ok" : "PROBLEM", topic);
	va_start(arguments, text);
	vprintf(text, arguments);
	va_end(arguments);
	putchar('\n');
}

/* Who has UDP port 4791 */

struct udp_socket {
	union ibv_gid gid;
	unsigned long port, user, inode;
};

/* Parse a line of /proc/net/udp or udp6, whose addresses are 32-bit words in host byte order. */
static bool read_socket(char *line, struct udp_socket *socket)
{
	enum { ADDRESS = 1, PORT, USER = 11, INODE = 13, FIELD_COUNT };
	char *fields[FIELD_COUNT], *rest;
	uint32_t words[4] = { 0 };

	for (int i = 0; i < FIELD_COUNT; i++)
		if (!(fields[i] = strtok_r(i ? NULL : line, " :", &rest)))
			return false;
	for (size_t i = 0; i < 4 && 8 * i < strlen(fields[ADDRESS]); i++)
		words[i] = strtoul(strncpy((char[9]){ 0 }, &fields[ADDRESS][8 * i], 8), NULL, 16);
	*socket = (struct udp_socket){ gid_from_ipv4(words), strtoul(fields[PORT], NULL, 16),
				       strtoul(fields[USER], NULL, 10),
				       strtoul(fields[INODE], NULL, 10) };
	if (strlen(fields[ADDRESS]) > 8)
		memcpy(&socket->gid, words, sizeof(words));
	return true;
}

/* Returns the process that has @socket open, or 0 if we may not see its descriptors. */
static pid_t find_process(const struct udp_socket *socket)
{
	g_autofree char *wanted = g_strdup_printf("socket:[%lu]", socket->inode);
	pid_t pid = 0;
	glob_t paths;

	glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &paths);
	for (size_t i = 0; i < paths.gl_pathc && !pid; i++) {
		char target[32] = "";

		if (readlink(paths.gl_pathv[i], target, sizeof(target) - 1) > 0 &&
		    strcmp(target, wanted) == 0)
			pid = (pid_t)strtol(paths.gl_pathv[i] + strlen("/proc/"), NULL, 10);
	}
	globfree(&paths);
	return pid;
}

static void copy_holder(const struct holder *holder, int fd, void *copy)
{
	*(struct holder *)copy = *holder;
}

/* Only the software device needs port 4791, so no holder is a problem for real devices. */
static void check_port_holder(const struct udp_socket *socket)
{
	const char *consequence = "so the software device cannot reach other hosts from there";
	struct gid_text address = gid_text(&socket->gid);
	g_autofree char *name = g_strdup_printf("wire/%lu/%s%%", socket->user, address.text);
	bool is_real = library_choose().is_real;
	struct holder holder = { 0 };
	bool is_urcm;

	holders_connect_here(name, copy_holder, &holder);
	is_urcm = *holder.label && holder.user == socket->user;
	/* The name identifies the process that opened the socket, which may have ended since. */
	if (!is_urcm || strcmp(holder.name, "?") == 0)
		holder = holder_of_pid(find_process(socket), socket->user);

	if (is_urcm && holder.user == geteuid())
		report(true, "port 4791",
		       "at %s, urcm in process %d (%s) has it, and shares it with your others",
		       address.text, holder.pid, holder.label);
	else if (holder.pid)
		report(is_real, "port 4791",
		       "at %s, process %d (%s) of user %u has it, %s; end that process",
		       address.text, holder.pid, holder.label, holder.user, consequence);
	else
		report(is_real, "port 4791", "at %s, %s of user %u has it, %s%s", address.text,
		       holder.user ? "a process" : "a kernel driver or a process", holder.user,
		       consequence,
		       holder.user || is_real ? "" : "; see 'rdma link', and try --device real");
}

/* Returns how many sockets in @path hold the port, apart from multicast ones, which share it. */
static unsigned check_port_holders(const char *path)
{
	FILE *file = fopen(path, "r");
	struct udp_socket socket;
	unsigned count = 0;

	if (!file)
		return 0;
	for (char line[256]; fgets(line, sizeof(line), file);) {
		if (read_socket(line, &socket) && socket.port == ROCE_PORT &&
		    !gid_is_multicast(&socket.gid)) {
			check_port_holder(&socket);
			count++;
		}
	}
	fclose(file);
	return count;
}

/* The library and the settings */

static void report_choice(void)
{
	struct choice choice = library_choose();
	g_autofree char *library = library_find_chosen();
	const char *real = choice.has_own_cm
				   ? "urcm's own connection manager and the kernel's devices"
				   : "the kernel's connection manager and devices";
	const char *text = getenv(settings[SETTING_CM_PORT].variable);
	uint32_t port = 0;

	report(!choice.ignores_hardware, "backend", "%s, because %s",
	       choice.is_real ? real : "urcm's own connection manager and software device",
	       choice.reason);
	if (text)
		setting_parse(SETTING_CM_PORT, text, &port);
	if (!port)
		port = choice.is_real ? OWN_CM_PORT : ROCE_PORT;
	if (choice.has_own_cm && port != ROCE_PORT)
		report(true, "CM port",
		       "CM messages go by UDP port %u, so both ends need that: --cm user on a real "
		       "device, or URCM_CM_PORT=%u on the software one",
		       port, port);
	else if (choice.has_own_cm && choice.is_real)
		report(false, "CM port", "a real device takes port 4791; unset URCM_CM_PORT");
	report(true, "library", "%s", library);
}

static char *complain_at(const char *item, const char *complaint)
{
	g_autofree char *text = item ? g_strndup(item, strcspn(item, ",")) : NULL;
	g_autofree char *escaped = item ? g_strescape(text, NULL) : NULL;

	return item ? g_strdup_printf("at '%s': %s", escaped, complaint) : NULL;
}

static char *why_adapter_ignores(const char *variable, const char *text)
{
	struct adapter_error error = { 0 };
	struct adapter chosen = { 0 };

	adapter_read_name(&chosen, getenv("URCM_ADAPTER") ?: "");
	if (strcmp(variable, "URCM_ADAPTER") == 0)
		error = adapter_read_name(&chosen, text);
	else if (strcmp(variable, "URCM_LIMIT") == 0)
		error = adapter_read_limits(&chosen, text);
	else if (strcmp(variable, "URCM_PKEYS") == 0)
		error = adapter_read_pkeys(&chosen, text);
	return complain_at(error.item, error.complaint);
}

/* Whether the file can be written, or else created. Sets errno if not. */
static bool can_write(const char *path)
{
	g_autofree char *directory = g_path_get_dirname(path);

	return !access(path, W_OK) || (errno == ENOENT && !access(directory, W_OK | X_OK));
}

/* Returns why the library would ignore this value of @variable, or NULL if it is valid. */
static char *why_ignored(const char *variable, const char *text)
{
	const char *reason, *item;

	if (strcmp(variable, "URCM_NIC") == 0 &&
	    (reason = nic_list_read(&(struct nic_list){ 0 }, text, &item)))
		return complain_at(item, reason);
	if (strcmp(variable, SUPPRESSIONS_VARIABLE) == 0 && !suppressions_read(text, warnx))
		return g_strdup("the file cannot be read, or has a bad line");
	if (strcmp(variable, "URCM_CAPTURE") == 0 && !can_write(text))
		return g_strdup(strerror(errno));
	if (strcmp(variable, "URCM_FAULT") == 0 &&
	    (reason = fault_plan_read(&(struct fault_plan){ 0 }, text, &item)))
		return complain_at(item, reason);
	if (strcmp(variable, "URCM_STRICT") == 0)
		return complain_at(strict_parse(text, &(unsigned){ 0 }),
				   "expected on, off, or no-CHECK for a check in urcm(1)");
	for (enum setting_id id = 0; id < SETTING_COUNT; id++)
		if (strcmp(variable, settings[id].variable) == 0 &&
		    !setting_parse(id, text, &(uint32_t){ 0 }))
			return g_strconcat("expected ", setting_expects(id).text, NULL);
	return why_adapter_ignores(variable, text);
}

static void report_settings(void)
{
	g_auto(GStrv) variables = g_listenv();

	for (char **variable = variables; *variable; variable++) {
		const char *text = getenv(*variable);
		g_autofree char *name = g_strescape(*variable, NULL), *value = NULL, *reason = NULL;

		if (!g_str_has_prefix(name, "URCM_") || !text)
			continue;
		value = g_strescape(text, NULL);
		reason = item_is_last(text) ? NULL : why_ignored(name, text);
		report(!reason, "setting", "%s=%s%s%s", name, value, reason ? " is ignored: " : "",
		       reason ? reason : "");
	}
}

static void check_temporary_directory(void)
{
	g_autofree char *path = g_build_filename(scratch_parent(), "urcm-doctor-XXXXXX", NULL);
	g_autofree char *parent = g_strescape(scratch_parent(), NULL);
	int fd = mkstemp(path);

	if (fd >= 0 && write(fd, "\n", 1) == 1)
		report(true, "TMPDIR", "the device's files can be written in %s", parent);
	else
		report(false, "TMPDIR",
		       "the device's files cannot be written in %s (%s), so programs such as UCX "
		       "will find no device; set TMPDIR to a directory that you can write",
		       parent, strerror(errno));
	if (fd >= 0) {
		unlink(path);
		close(fd);
	}
}

/* The software device draws its memory keys and QP numbers from getrandom. */
static bool check_getrandom(void)
{
	char byte;

	if (library_choose().is_real || getrandom(&byte, 1, 0) == 1)
		return true;
	report(false, "getrandom",
	       "%s; the software device needs it, so allow it in the seccomp profile",
	       strerror(errno));
	return false;
}

/* The self-test: a connection between this process and a second one */

enum { SERVER_LIFETIME_S = 60 };

/* Runs in the server before exec. The alarm ends a server that hangs while we wait for its port. */
static void prepare_server(void *unused)
{
	dup2(STDOUT_FILENO, STDERR_FILENO);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm(SERVER_LIFETIME_S);
}

/* Returns the server's port, or 0 with the last line that it printed in @line. */
static uint16_t read_port(FILE *output, char *line, int size)
{
	while (output && fgets(line, size, output))
		if (g_str_has_prefix(g_strchomp(line), "listening on ") && strchr(line, ':'))
			return strtoul(strrchr(line, ':') + 1, NULL, 10);
	return 0;
}

/* The server inherits our limits and our seccomp filter, as the user's programs would. */
static bool ping_new_server(const struct probe *probe, const char *host)
{
	const char *device = library_choose().is_real ? "--device=real" : "--device=soft";
	const char *cm = library_choose().has_own_cm ? "--cm=user" : "--cm=kernel";
	const char *argv[] = { "/proc/self/exe", "urcm", "ping", "--server", "--port=0",
			       device,		 cm,	 host,	 NULL };
	g_autoptr(GError) error = NULL;
	char line[256] = "it has ended without a message";
	bool has_passed = false;
	uint16_t port;
	FILE *output;
	GPid pid;
	int fd;

	if (!g_spawn_async_with_pipes(NULL, (char **)argv, NULL,
				      G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_FILE_AND_ARGV_ZERO,
				      prepare_server, NULL, &pid, NULL, &fd, NULL, &error)) {
		report(false, "self-test", "cannot start a second process: %s", error->message);
		return false;
	}
	output = fdopen(fd, "r");
	port = read_port(output, line, sizeof(line));
	if (port)
		has_passed = probe->test_connection(host, port, report);
	else
		report(false, "self-test", "a second process cannot listen: %s", line);
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
	if (output)
		fclose(output);
	return has_passed;
}

/* List the limits that are low enough to explain a failure. */
static void report_low_limits(void)
{
	static const struct {
		int resource;
		rlim_t ample;
		const char *what, *option;
	} limits[] = { { RLIMIT_FSIZE, 1 << 30, "bytes in a file, also in shared memory", "-f" },
		       { RLIMIT_NOFILE, 256, "descriptors", "-n" },
		       { RLIMIT_AS, 1 << 30, "bytes of address space", "-v" } };
	struct rlimit limit;

	for (size_t i = 0; i < G_N_ELEMENTS(limits); i++)
		if (!getrlimit(limits[i].resource, &limit) && limit.rlim_cur < limits[i].ample)
			report(false, "limit",
			       "this process may have only %llu %s; see 'ulimit %s'",
			       (unsigned long long)limit.rlim_cur, limits[i].what,
			       limits[i].option);
}

static void check_rdma(const char *host)
{
	const struct probe *probe = library_load();
	char own_host[NI_MAXHOST] = "";

	probe->examine(host, library_choose().is_real, own_host, report);
	if (!*own_host || !ping_new_server(probe, own_host))
		report_low_limits();
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
	if (key != ARGP_KEY_ARG || state->arg_num)
		return ARGP_ERR_UNKNOWN;
	*(char **)state->input = text;
	return 0;
}

int doctor_main(int argc, char **argv)
{
	static const struct argp_child children[] = { { &device_argp }, { 0 } };
	static const struct argp argp = {
		NULL, parse_option, "[ADDRESS]",
		"Say which device would be used and why, check the route to ADDRESS and UDP port "
		"4791, and connect to a second process on this host. Exits with 1 if there is a "
		"problem.",
		children
	};
	const char *host = NULL;

	parse_arguments(&argp, argc, argv, &host);
	setlinebuf(stdout);
	/* If the file size limit is too low, report that and do not be killed. */
	signal(SIGXFSZ, SIG_IGN);
	report_choice();
	report_settings();
	if (!library_choose().is_real)
		check_temporary_directory();
	if (check_port_holders("/proc/net/udp") + check_port_holders("/proc/net/udp6") == 0)
		report(true, "port 4791", "nobody has it");
	if (check_getrandom())
		check_rdma(host);
	if (problems)
		printf("%u problem%s found.\n", problems, problems == 1 ? "" : "s");
	else
		puts("No problem found.");
	return problems ? EXIT_FAILURE : EXIT_SUCCESS;
}

/*
 * urcm hosts: runs a command among several hosts. This process stays outside their PID namespace,
 * as the parent of their init and of the command.
 */
#include <errno.h>
#include <error.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../library.h"
#include "../relay.h"
#include "../run.h"
#include "base/signals.h"
#include "confine.h"
#include "device_files.h"
#include "fault.h"
#include "init.h"
#include "mounts.h"

enum { OPTION_NETWORKS = 1024 };

static struct cluster cluster = { .network_count = 1 };

/* Arguments */

static error_t parse_option(int key, char *text, struct argp_state *state)
{
	if (key == OPTION_NETWORKS)
		cluster.network_count = parse_count(state, "--networks", text, 1, MAX_NETWORKS);
	else if (key == ARGP_KEY_ARG && !cluster.host_count)
		cluster.host_count = parse_count(state, "COUNT", text, 1, MAX_HOSTS);
	else
		return ARGP_ERR_UNKNOWN;
	return 0;
}

static void read_arguments(int argc, char **argv)
{
	static const struct argp_option options[] = {
		{ "networks", OPTION_NETWORKS, "N", 0,
		  "Connect the hosts by N networks, and give each a device for each" },
		{ 0 }
	};
	struct argp run = run_argp;
	const struct argp_child children[] = { { &run }, { 0 } };
	const struct argp argp = {
		options, parse_option, "COUNT COMMAND [ARGUMENT...]",
		"Make COUNT hosts on a private network, and run a command on host1 as urcm run "
		"does. "
		"It can use the others with 'urcm on', and break them with 'urcm inject'.",
		children
	};

	/* Leave out the parts of the help that describe urcm run itself. */
	run.args_doc = NULL;
	run.doc = strchr(run.doc, '\v');
	/* The machine's own devices are not on the hosts' networks. */
	parse_arguments(&device_argp, 2, (char *[]){ argv[0], "--device=soft", NULL }, NULL);
	parse_arguments(&argp, argc, argv, NULL);
	if (library_choose().is_real)
		error(EXIT_USAGE, 0, "the hosts have only the software device");
}

/* The command */

/* Leaves alone a variable that the user has set. */
static void suggest(const char *name, const char *value)
{
	if (setenv(name, value, 0))
		error(EXIT_FAILED, errno, "cannot set %s", name);
}

static void set_variables(void)
{
	g_autofree char *path = g_strconcat(HOSTS_BIN ":", getenv("PATH") ?: "/bin:/usr/bin", NULL);
	g_autoptr(GString) nics = g_string_new("eth0");

	unsetenv("PATH");
	suggest("PATH", path);
	for (unsigned network = 1; network < cluster.network_count; network++)
		g_string_append_printf(nics, ",eth%u", network);
	if (cluster.network_count > 1)
		suggest("URCM_NIC", nics->str);
	/* For Open MPI 4, Open MPI 5 and MPICH. */
	suggest("OMPI_MCA_plm_rsh_agent", HOSTS_REMOTE_SHELL);
	suggest("PRTE_MCA_plm_ssh_agent", HOSTS_REMOTE_SHELL);
	suggest("HYDRA_LAUNCHER", "rsh");
	suggest("HYDRA_LAUNCHER_EXEC", HOSTS_REMOTE_SHELL);
}

static void heal_all(void)
{
	g_autoptr(GString) all = g_string_new("host1");
	g_autofree char *complaint = NULL;

	for (unsigned host = 2; host <= cluster.host_count; host++)
		g_string_append_printf(all, "," HOST_NAME, host);
	complaint = host_fault_send(all->str, "heal");
	if (complaint)
		error(EXIT_FAILED, 0, "%s", complaint);
}

/* Under --repeat and --sweep, later runs find the hosts as the previous run has left them. */
static void prepare_hosts(void)
{
	if (device_files_exist())
		heal_all();
	else
		device_files_write();
}

static _Noreturn void run_command(void)
{
	host_enter(1);
	set_variables();
	exit(run_program(prepare_hosts));
}

/* The two children */

static pid_t start_child(void)
{
	pid_t child = fork();

	if (child < 0)
		error(EXIT_FAILED, errno, "cannot fork");
	return child;
}

static pid_t start_init(void)
{
	int ready[2];
	pid_t init;

	if (pipe2(ready, O_CLOEXEC))
		error(EXIT_FAILED, errno, "cannot make a pipe");
	init = start_child();
	if (!init) {
		close(ready[0]);
		init_main(cluster, ready[1]);
	}
	close(ready[1]);
	/* Otherwise init has said what went wrong. */
	if (read(ready[0], &(char){ 0 }, 1) != 1)
		_exit(EXIT_FAILED);
	close(ready[0]);
	return init;
}

/* Returns the command's wait status. */
static int run_to_end(void)
{
	pid_t command;

	relay_block_signals();
	command = start_child();
	if (!command) {
		relay_restore_signals();
		run_command();
	}
	return relay_until_end(command);
}

int hosts_main(int argc, char **argv)
{
	pid_t init;
	int status;

	read_arguments(argc, argv);
	signal(SIGCHLD, SIG_DFL);
	confine();
	init = start_init();
	status = run_to_end();
	/* Init is reaped only after every other process of the run has ended. */
	kill(init, SIGKILL);
	waitpid(init, NULL, 0);
	if (WIFSIGNALED(status))
		signals_die_of(WTERMSIG(status));
	/* No exit handler is run, since our /proc now shows a PID namespace that has ended. */
	_exit(WEXITSTATUS(status));
}

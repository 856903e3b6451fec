/* check-sim [FIRST_SEED [COUNT]]: many runs, or one with a line for all that happens in it. */
#include <error.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "world.h"

enum { DEFAULT_COUNT = 5000 };

struct tally tally;
static bool is_traced;
static unsigned seed;

void narrate(const char *format, ...)
{
	va_list arguments;

	if (!is_traced)
		return;
	printf("%14.6f ms  ", (double)sim_now_ns / NS_PER_MS);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	putchar('\n');
}

void broken(const char *invariant)
{
	printf("Seed %u breaks the rule that %s. To replay it: %s %u\n", seed, invariant,
	       program_invocation_name, seed);
	exit(EXIT_FAILURE);
}

static void crashed(int signal)
{
	broken("nothing crashes");
}

static unsigned number_from(const char *text)
{
	char *end;
	unsigned long number = strtoul(text, &end, 10);

	if (end == text || *end || number > INT32_MAX)
		error(2, 0, "usage: check-sim [FIRST_SEED [COUNT]]");
	return number;
}

static bool has_seen_everything(void)
{
	bool has = tally.messages && tally.reads && tally.atomics && tally.wraps &&
		   tally.give_ups && tally.migrations && tally.suggestions && tally.fast_sends &&
		   tally.fast_writes && tally.fast_reads;

	for (size_t event = CM_EVENT_REQUEST; event < ARRAY_SIZE(tally.events); event++)
		has &= tally.events[event] > 0;
	for (int state = 0; state < CM_STATE_COUNT; state++)
		has &= tally.states[state] > 0;
	return has;
}

int main(int argc, char **argv)
{
	unsigned first = argc > 1 ? number_from(argv[1]) : 1;
	unsigned count = argc > 2 ? number_from(argv[2]) : argc > 1 ? 1 : DEFAULT_COUNT;

	is_traced = count == 1;
	sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = crashed }, NULL);
	for (seed = first; seed < first + count; seed++)
		run(seed);
	printf("%u seeds: %" PRIu64 " requests, %" PRIu64 " established, %" PRIu64
	       " messages, %" PRIu64 " reads, %" PRIu64 " atomics, %" PRIu64 " migrations\n",
	       count, tally.events[CM_EVENT_REQUEST], tally.events[CM_EVENT_ESTABLISHED],
	       tally.messages, tally.reads, tally.atomics, tally.migrations);
	if (count >= DEFAULT_COUNT && !has_seen_everything())
		error(EXIT_FAILURE, 0, "some state, event or operation never came up");
	return 0;
}

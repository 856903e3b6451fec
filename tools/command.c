#include "command.h"

#include <error.h>

#include "base/items.h"

static error_t parse_short_help(int key, char *text, struct argp_state *state)
{
	if (key == ARGP_KEY_INIT)
		state->child_inputs[0] = state->input;
	else if (key == 'h')
		argp_state_help(state, stdout, ARGP_HELP_STD_HELP);
	else
		return ARGP_ERR_UNKNOWN;
	return 0;
}

void parse_arguments(const struct argp *argp, int argc, char **argv, void *input)
{
	static const struct argp_option options[] = { { NULL, 'h', NULL, OPTION_HIDDEN }, { 0 } };
	const struct argp_child children[] = { { argp }, { 0 } };
	int err;

	argp_program_version = PACKAGE_STRING;
	argp_err_exit_status = EXIT_USAGE;
	err = argp_parse(&(struct argp){ options, parse_short_help, .children = children }, argc,
			 argv, ARGP_IN_ORDER, NULL, input);
	if (err)
		error(EXIT_FAILED, err, "cannot read the arguments");
}

unsigned parse_count(struct argp_state *state, const char *name, const char *text, unsigned least,
		     unsigned most)
{
	const char *rest = text;
	uint64_t count = 0;

	if (!item_read_number(&rest, least, most, &count) || !item_is_last(rest))
		argp_error(state, "%s '%s': expected a number from %u to %u", name, text, least,
			   most);
	return count;
}

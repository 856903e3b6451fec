/* Prints the CM's table as a Mermaid diagram, without the inputs that leave the state as it is. */
#include <stdio.h>

#include "cm/transitions.h"

static void print_arrow(enum cm_state from, enum cm_state to)
{
	int count = 0;

	for (enum cm_input input = 0; input < CM_INPUT_COUNT; input++) {
		const struct cm_transition *transition = &cm_transitions[from][input];

		if (!transition->is_defined || transition->next != to)
			continue;
		if (count++ == 0)
			printf("    %s --> %s", cm_state_name(from), cm_state_name(to));
		printf("%s %s", count == 1 ? ":" : ",", cm_input_name(input));
	}
	if (count)
		putchar('\n');
}

int main(void)
{
	puts("stateDiagram-v2");
	for (enum cm_state from = 0; from < CM_STATE_COUNT; from++)
		for (enum cm_state to = 0; to < CM_STATE_COUNT; to++)
			if (to != from)
				print_arrow(from, to);
	return fflush(stdout) != 0;
}

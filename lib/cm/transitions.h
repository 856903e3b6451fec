/* The CM's state machine, as data. */
#pragma once

#include "cm/messages.h"

struct cm_transition {
	bool is_defined; /* if not, a message is counted and dropped, and a call is EINVAL */
	enum cm_state next;
	cm_action *act;	     /* runs in the old state */
	enum cm_event event; /* is reported in the new state */
};

extern const struct cm_transition cm_transitions[CM_STATE_COUNT][CM_INPUT_COUNT];

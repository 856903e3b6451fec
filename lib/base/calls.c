#include "base/calls.h"

#define NAME(name) #name,

const char *call_name(enum call call)
{
	static const char *const names[] = { SET_UP_CALLS(NAME) OTHER_CALLS(NAME) };

	return names[call];
}

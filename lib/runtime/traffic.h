/* The kinds of packet, by who will come looking for them. */
#pragma once

enum traffic {
	TRAFFIC_COMPLETION = 1 << 0, /* leads to a completion, which a program may poll for */
	TRAFFIC_CM = 1 << 1,	     /* leads to a CM event, which a program may wait for */
	TRAFFIC_ONE_SIDED = 1 << 2,  /* a plain WRITE, READ or atomic: no program waits for it */
	TRAFFIC_ALL = (1 << 3) - 1,
};

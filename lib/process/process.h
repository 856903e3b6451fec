/* The one place where the layers of a library with our own CM are put together. */
#pragma once

/* Make the process's state ready, the first time. This opens nothing, and needs no lock. */
void process_prepare(void);

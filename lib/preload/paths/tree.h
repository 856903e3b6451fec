/* The files that the kernel would provide for the device, as a small tree of ordinary ones. */
#pragma once

/* The directory that stands for "/", which is made at the first call. NULL if it cannot be. */
const char *tree_root(void);

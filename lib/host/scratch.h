/* The directories that we keep in $TMPDIR. Other users can create names there too. */
#pragma once

/* The parent and a name of up to SCRATCH_NAME_SIZE fit in SCRATCH_PATH_SIZE. */
enum { SCRATCH_PATH_SIZE = 256, SCRATCH_NAME_SIZE = 80 };

/* $TMPDIR, or /tmp if that is unset or unusable. It has no character that is special to glob(). */
const char *scratch_parent(void);

/* Open a directory. Returns -EACCES unless it is ours alone, and -ENOTDIR for a link. */
int scratch_open(const char *path);

/*
 * The directory that we keep in $TMPDIR, one for each user. Other users can create names there too,
 * so a name that is not ours alone is passed over. Whoever empties the directory removes it.
 */
#pragma once

/* The parent and a path of up to SCRATCH_NAME_SIZE below it fit in SCRATCH_PATH_SIZE. */
enum { SCRATCH_PATH_SIZE = 256, SCRATCH_NAME_SIZE = 80 };

/*
 * The temporary directory of urcm hosts, else $TMPDIR, or /tmp if that is unset or unsuitable.
 * It has no character that is special to glob().
 */
const char *scratch_parent(void);

/* Set @path to that of @name in the user's directory. Returns -ENOENT if there is no directory. */
int scratch_find(const char *name, char path[SCRATCH_PATH_SIZE]);

/* The same, but create the directory and @name unless they exist. @type is S_IFDIR or S_IFREG. */
int scratch_create(const char *name, unsigned type, char path[SCRATCH_PATH_SIZE]);

/*
 * The inode that identifies this thread's namespace of a @kind such as "net", or 0 without /proc.
 */
unsigned scratch_namespace(const char *kind);

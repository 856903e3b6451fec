/* Seeing the calls by which the program releases memory. The hooks are installed at load time. */
#pragma once

/*
 * Call this, without a lock, before memory is registered. It adapts to hooks that others have
 * installed since, and warns once if ours could not be installed.
 */
void hooks_review(void);

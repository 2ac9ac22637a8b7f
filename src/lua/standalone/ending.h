/* The one way in which a script ends early: at Ctrl-C, SIGTERM or SIGHUP, when nobody reads its
 * output, at an error, or under fail_fast.
 *
 *   1. The main fiber is interrupted, and unwinds (interrupt.c).
 *   2. The other fibers are cancelled, and clean up (standalone.c, shutdown.lua).
 *   3. The Lua state closes, and exit handlers deliver what was written.
 *   4. The children are ended, and the process dies of the signal or exits with status 1.
 *
 * A time limit, or a second signal, goes straight to the last step. A script that ends by itself
 * gets there too, if something was lost or failed unhandled. All this belongs to the process. */
#pragma once

#include <signal.h>

#include "base/base.h"
#include "base/clock.h"

/* `interrupt` begins the first step, from a signal handler on the calling thread. The signals that
 * are ignored or have a handler are left alone, and a REPL gets none of this but Ctrl-C. */
void ending_open(void (*interrupt)(void), bool runs_script);

/* For fiber.main: the first SIGINT, SIGTERM or SIGHUP only calls `ask_to_stop`, from its handler.
 * The steps begin at the second, or `grace` after the first. */
void ending_allow_grace(void (*ask_to_stop)(void), nanos grace);

/* For fiber.main: the exit status, which counts for more than a signal and less than a loss. */
void ending_set_status(int status);
int ending_status(void);

/* Takes SIGINT over from the interpreter, which takes it back for each chunk. */
void ending_claim_sigint(void);

/* Starts the time limit, unless it is running. `number` is the signal to die of, or 0. */
void ending_begin(int number);

/* For a Ctrl-C that the script may catch. If it does not, call ending_begin again. */
void ending_call_off(void);

/* Whether it is a Ctrl-C, which is raised as an error, and not a cancellation for good. */
bool ending_can_be_caught(void);

bool ending_has_begun(void);

/* The signal that the process will die of, or 0. */
int ending_signal(void);

/* After os.exit the status is the script's own, and its children are left running. */
void ending_leave_status_to_script(void);

/* No fiber will run any more, and the next exit is the last step. */
void ending_close(void);

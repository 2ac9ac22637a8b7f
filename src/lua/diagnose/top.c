/* fiber.top(): CPU time by fiber. An iteration is the time from one poll to the next. */
#include <math.h>
#include <search.h>
#include <stdlib.h>

#include "lua/diagnose/parts.h"
#include "lua/vm/object.h"

#define AVERAGE_WEIGHT (1.0F / 16)

/* The scheduler's own share, its polls, goes under the id that Tarantool gives it. */
enum { POLLING_ID = 1 };

struct account {
    uint64_t id;
    nanos total;
    /* While this is above 0, the account is among those that are `charged`. */
    nanos this_iteration;
    struct list in_charged;
    /* Percent of the iteration with this number, and the moving average up to that one. */
    uint64_t iteration;
    float instant;
    float average;
};

struct top {
    struct observer observer;
    struct scheduler *scheduler;
    /* A tree for tsearch, by id. */
    void *accounts;
    struct list charged;
    uint64_t running_id;
    nanos charged_until;
    nanos iteration_started_at;
    /* The number of the last one that has ended. */
    uint64_t iteration;
};

static int compare_ids(const void *a, const void *b)
{
    uint64_t first = ((const struct account *)a)->id;
    uint64_t second = ((const struct account *)b)->id;
    return (first > second) - (first < second);
}

static struct account *find_account(struct top *top, uint64_t id)
{
    struct account **found =
        (void *)tfind(&(struct account){.id = id}, &top->accounts, compare_ids);
    return found != NULL ? *found : NULL;
}

static void close_account(struct top *top, struct account *account)
{
    if (account == NULL)
        return;
    if (account->this_iteration > 0)
        list_remove(&account->in_charged);
    tdelete(account, &top->accounts, compare_ids);
    free(account);
}

/* Adds the CPU time since the last charge. Without memory for an account, it is dropped. */
static void charge(struct top *top, uint64_t id)
{
    nanos since = top->charged_until;
    top->charged_until = clock_read(CLOCK_THREAD_CPUTIME_ID);
    struct account *account = find_account(top, id);
    if (account == NULL && (account = malloc(sizeof(*account))) != NULL) {
        *account = (struct account){.id = id, .iteration = top->iteration};
        if (tsearch(account, &top->accounts, compare_ids) == NULL) {
            free(account);
            return;
        }
    }
    if (account == NULL || top->charged_until == since)
        return;
    if (account->this_iteration == 0)
        list_append(&top->charged, &account->in_charged);
    account->this_iteration += top->charged_until - since;
}

/* Accounts for the iterations in which the fiber did not run, so that those cost it nothing. */
static void catch_up(const struct top *top, struct account *account)
{
    if (account->iteration == top->iteration)
        return;
    account->instant = 0;
    account->average *= powf(1 - AVERAGE_WEIGHT, (float)(top->iteration - account->iteration));
    account->iteration = top->iteration;
}

static void end_iteration(struct top *top)
{
    float length = (float)(top->charged_until - top->iteration_started_at);
    top->iteration_started_at = top->charged_until;
    while (!list_is_empty(&top->charged)) {
        struct account *account =
            container_of(list_shift(&top->charged), struct account, in_charged);
        catch_up(top, account);
        account->instant = 100 * (float)account->this_iteration / length;
        account->average += (account->instant - account->average) * AVERAGE_WEIGHT;
        account->total += account->this_iteration;
        account->this_iteration = 0;
        account->iteration++;
    }
    top->iteration++;
}

static void on_switch(struct observer *observer, struct fiber *from, struct fiber *to)
{
    struct top *top = container_of(observer, struct top, observer);
    charge(top, top->running_id);
    if (from->id != top->running_id)
        close_account(top, find_account(top, top->running_id));
    top->running_id = to->id;
}

static void on_event(struct observer *observer, enum observed_event event)
{
    struct top *top = container_of(observer, struct top, observer);
    if (event == OBSERVED_POLL)
        charge(top, top->running_id);
    if (event == OBSERVED_POLL_END) {
        charge(top, POLLING_ID);
        end_iteration(top);
    }
}

static int close_accounts(lua_State *L)
{
    struct top *top = lua_touserdata(L, lua_upvalueindex(1));
    scheduler_set_observing(top->scheduler, &top->observer, false);
    while (top->accounts != NULL)
        close_account(top, *(struct account **)top->accounts);
    return 0;
}

/* enable_top(flag): enabling starts all figures from 0. */
static int enable_top(lua_State *L)
{
    struct top *top = lua_touserdata(L, lua_upvalueindex(1));
    if (lua_toboolean(L, 1) && !top->observer.is_active) {
        close_accounts(L);
        top->charged_until = top->iteration_started_at = clock_read(CLOCK_THREAD_CPUTIME_ID);
        top->running_id = top->scheduler->current->id;
    }
    scheduler_set_observing(top->scheduler, &top->observer, lua_toboolean(L, 1));
    return 0;
}

/* cpu_usage(id) -> seconds, percent of the last iteration, its average, and whether top is on */
static int cpu_usage(lua_State *L)
{
    struct top *top = lua_touserdata(L, lua_upvalueindex(1));
    struct account unknown = {0};
    struct account *account = find_account(top, (uint64_t)luaL_checknumber(L, 1));
    account = account != NULL ? account : &unknown;
    catch_up(top, account);
    lua_pushnumber(L, nanos_to_seconds(account->total));
    lua_pushnumber(L, account->instant);
    lua_pushnumber(L, account->average);
    lua_pushboolean(L, top->observer.is_active);
    return 4;
}

void top_open(lua_State *L, struct runtime *runtime)
{
    static const luaL_Reg functions[] = {
        {"enable_top", enable_top}, {"cpu_usage", cpu_usage}, {NULL, NULL}};
    struct top *top = vm_new_userdata(L, sizeof(*top));
    *top = (struct top){.observer = {.on_switch = on_switch, .on_event = on_event},
                        .scheduler = &runtime->scheduler};
    list_create(&top->charged);
    runtime_keep_for_good(L, close_accounts);
    scheduler_add_observer(&runtime->scheduler, &top->observer);
    luaL_setfuncs(L, functions, 1);
}

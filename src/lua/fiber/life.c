#include "lua/fiber/life.h"

#include <stdio.h>
#include <stdlib.h>

#include "io/loss.h"
#include "lua/fiber/handle.h"
#include "lua/fiber/parts.h"
#include "lua/fiber/region.h"
#include "lua/vm/errors.h"
#include "lua/vm/protect.h"
#include "lua/wait/hook_following.h"
#include "lua/wait/reentry.h"
#include "lua/wait/waitable.h"

/* Drops the storage, and moves the `count` values above index 1 to the record if they are wanted.
 */
static void update_record(lua_State *L, struct lua_fiber *self, int count, bool has_succeeded)
{
    struct handle *handle = self->handle;
    handle_push(L, self);
    handle_call_on_end(L, self, !has_succeeded);
    handle_drop_storage(L, handle);
    if (!handle->is_joinable)
        return;
    vm_push_attached(L, -1);
    /* Downwards, so that the first slot keeps its placeholder if this runs out of memory. */
    for (int i = count; i >= 1; i--) {
        lua_pushvalue(L, i + 1);
        lua_rawseti(L, -2, i);
    }
    handle->outcome_count = count;
    handle->has_failed = !has_succeeded;
}

/* conclude(ok, ...): all that the end of a fiber may have to allocate or wait for. */
static int conclude(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    struct lua_fiber *self = runtime_current(runtime);
    bool has_succeeded = lua_toboolean(L, 1);
    int count = lua_gettop(L) - 1;
    if (!has_succeeded &&
        !(fiber_cancellation(&self->fiber) != 0 && error_is_cancellation(L, runtime, 2))) {
        region_lose_child(&self->fiber);
        bool is_joinable = self->handle->is_joinable;
        runtime_push_callback(L, runtime, is_joinable ? "keep_unjoined" : "report_failure");
        lua_pushvalue(L, 2);
        handle_push(L, self);
        protect_take_traceback(L, self);
        lua_call(L, 3, 1);
        if (is_joinable) {
            handle_push(L, self);
            vm_push_attached(L, -1);
            lua_pushvalue(L, -3);
            lua_setfield(L, -2, "mark_seen");
        }
        lua_settop(L, count + 1);
    }
    if (self->handle->has_record)
        update_record(L, self, count, has_succeeded);
    return 0;
}

/* For an error, on top of the fiber's thread, that has escaped our own code: memory ran out. */
static OUT_OF_LINE void conclude_out_of_memory(struct runtime *runtime, struct lua_fiber *self)
{
    lua_State *L = runtime->scratch;
    struct handle *handle = self->handle;
    region_lose_child(&self->fiber);
    lua_xmove(self->thread, L, 1);
    if (handle->is_joinable) {
        handle_push(L, self);
        vm_push_attached(L, -1);
        lua_pushvalue(L, -3);
        lua_rawseti(L, -2, 1);
        lua_pop(L, 2);
        handle->outcome_count = 1;
        handle->has_failed = true;
    } else if (!self->fiber.is_abandoned) {
        char text[256];
        (void)snprintf(text, sizeof(text), "fiber %llu failed: %.200s\n",
                       (unsigned long long)handle->id,
                       lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "unknown error");
        loss_report(text);
    }
    lua_pop(L, 1);
}

static OUT_OF_LINE int call_conclude(struct runtime *runtime, lua_State *thread)
{
    runtime_push(thread, runtime, KEPT_CONCLUDE);
    lua_insert(thread, 1);
    return lua_pcall(thread, lua_gettop(thread) - 1, 0, 0);
}

static OUT_OF_LINE void drop_thread(struct runtime *runtime, struct lua_fiber *fiber)
{
    fiber->thread = fiber->base = fiber->suspended_in = NULL;
    lua_pushboolean(runtime->scratch, false);
    lua_rawseti(runtime->scratch, LUA_REGISTRYINDEX, fiber->thread_anchor);
}

/* What few fibers leave behind. */
static OUT_OF_LINE void release_rare_references(struct runtime *runtime, struct lua_fiber *self)
{
    lua_State *L = runtime->scratch;
    reentry_release(L, runtime, self);
    luaL_unref(L, LUA_REGISTRYINDEX, self->context);
    luaL_unref(L, LUA_REGISTRYINDEX, self->traceback);
    self->context = self->traceback = LUA_NOREF;
    if (self->fiber.is_abandoned) {
        self->handle->is_joinable = false;
        region_lose_child(&self->fiber);
        abandon_end(runtime);
    }
}

/* Ends the running fiber, whose body has returned with `status`. */
static ALWAYS_INLINE void finish(struct runtime *runtime, struct lua_fiber *self, int status)
{
    lua_State *thread = self->thread;
    struct handle *handle = self->handle;
    if (unlikely(self->fiber.innermost != &self->fiber.root))
        region_leave_all(runtime, &self->fiber);
    if (likely(status == 0) && (handle->has_record || !lua_toboolean(thread, 1)))
        status = call_conclude(runtime, thread);
    if (unlikely(status != 0))
        conclude_out_of_memory(runtime, self);
    if (unlikely(self->callback_thread != NULL || self->context != LUA_NOREF ||
                 self->traceback != LUA_NOREF || self->fiber.is_abandoned))
        release_rare_references(runtime, self);

    handle->state = handle->is_joinable ? HANDLE_UNJOINED : HANDLE_GONE;
    handle->fiber = NULL;
    self->handle = NULL;
    lua_pushboolean(runtime->scratch, false);
    lua_rawseti(runtime->scratch, LUA_REGISTRYINDEX, self->handle_anchor);
    /* The user may hold an exposed thread, and could resume it while its next fiber has yielded. */
    bool is_exposed = self->fiber.is_on_demand && !self->may_yield;
    if (likely(status == 0 && !is_exposed && vm_reset_thread(thread, runtime->kept[KEPT_GLOBALS])))
        lua_settop(thread, 0);
    else
        drop_thread(runtime, self);
    fiber_finish(&self->fiber);
    spares_put(&runtime->spare_fibers, &self->fiber.in_line);
    runtime->scheduler.has_surplus |= runtime->spare_fibers.count > LASTING_SPARES;
    if (runtime->watch != NULL)
        runtime->watch->on_less_work(runtime);
}

static FLATTENED void run(struct fiber *fiber)
{
    struct runtime *runtime = runtime_of_fiber(fiber);
    struct lua_fiber *self = lua_fiber_of(fiber);
    int status;
    if (self->start_count == 0)
        status = driver_resume(runtime, self);
    else if (fiber->is_on_demand)
        status = vm_resume(self->thread, life_lay_out_call(runtime, self));
    else
        status = lua_pcall(self->thread, life_lay_out_call(runtime, self), LUA_MULTRET, 0);
    while (status == LUA_YIELD) {
        if (likely(self->is_yielding)) {
            self->is_yielding = false;
            return;
        }
        status = stray_yield_refuse(runtime, self);
    }
    finish(runtime, self, status);
}

static void before_poll(struct scheduler *scheduler)
{
    struct runtime *runtime = container_of(scheduler, struct runtime, scheduler);
    if (runtime->watch != NULL)
        runtime->watch->before_poll(runtime);
    hook_following_notice(runtime);
}

static void delete_fiber(struct lua_fiber *fiber)
{
    free(fiber->memory);
    free(fiber);
}

/* The allocator keeps what the collector frees, so the heap is trimmed once that has halved. */
static void give_memory_back(struct runtime *runtime)
{
    enum { KIBIBYTES_WORTH_A_TRIM = 4096 };
    int size = lua_gc(runtime->scratch, LUA_GCCOUNT, 0);
    bool has_halved =
        size < runtime->largest_heap / 2 && runtime->largest_heap > KIBIBYTES_WORTH_A_TRIM;
    if (has_halved)
        vm_trim_heap(runtime->scratch, (size_t)(runtime->largest_heap - size) * 1024);
    if (has_halved || size > runtime->largest_heap)
        runtime->largest_heap = size;
}

static void push_trimmer(lua_State *L, struct runtime *runtime);

static int trim_after_collection(lua_State *L)
{
    struct runtime *runtime = runtime_of(L);
    /* One that is still kept is finalized by lua_close. */
    runtime_push(L, runtime, KEPT_TRIMMER);
    if (lua_toboolean(L, -1))
        return 0;
    int freed = runtime->largest_heap - lua_gc(L, LUA_GCCOUNT, 0);
    vm_trim_heap(L, freed > 0 ? (size_t)freed * 1024 : 0);
    push_trimmer(L, runtime);
    lua_rawseti(L, LUA_REGISTRYINDEX, runtime->kept[KEPT_TRIMMER]);
    return 0;
}

/* A program that is idle after a burst comes to no further sweep. So this is let go together with
 * the burst's threads, and the collection that frees them trims the heap. */
static void push_trimmer(lua_State *L, struct runtime *runtime)
{
    vm_new_userdata(L, 0);
    lua_createtable(L, 0, 1);
    runtime_push_function(L, runtime, trim_after_collection);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);
}

static bool sweep(struct scheduler *scheduler)
{
    enum { FIBERS_WORTH_A_TRIM = 2000 };
    struct runtime *runtime = container_of(scheduler, struct runtime, scheduler);
    size_t spare_count = runtime->spare_fibers.count;
    for (struct list *link; (link = spares_take_unneeded(&runtime->spare_fibers)) != NULL;) {
        struct lua_fiber *spare = container_of(link, struct lua_fiber, fiber.in_line);
        int anchors[] = {spare->thread_anchor, spare->handle_anchor, spare->message_anchor,
                         spare->context, spare->value_room > 0 ? spare->values_anchor : LUA_NOREF};
        for (size_t i = 0; i < length_of(anchors); i++)
            luaL_unref(runtime->scratch, LUA_REGISTRYINDEX, anchors[i]);
        delete_fiber(spare);
    }
    if (spare_count - runtime->spare_fibers.count >= FIBERS_WORTH_A_TRIM) {
        lua_pushboolean(runtime->scratch, false);
        lua_rawseti(runtime->scratch, LUA_REGISTRYINDEX, runtime->kept[KEPT_TRIMMER]);
    }
    give_memory_back(runtime);
    return runtime->spare_fibers.count > LASTING_SPARES;
}

const struct scheduler_host life_host = {
    .run = run,
    .on_abandoned = abandon_begin,
    .before_poll = before_poll,
    .sweep = sweep,
};

static void drop_fibers(struct runtime *runtime)
{
    struct scheduler *scheduler = &runtime->scheduler;
    /* os.exit(code, true) gets here on the stack of whichever fiber called it. */
    struct call_stack *running = scheduler->current->stack;
    scheduler_stop(scheduler);
    loop_destroy(&runtime->loop);
    while (!list_is_empty(&runtime->unfinalized)) {
        struct finalizer *late = container_of(runtime->unfinalized.next, struct finalizer, link);
        late->release(late);
    }
    region_delete_all(runtime);
    for (struct list *link = scheduler->main->in_scheduler.next; link != &scheduler->fibers;) {
        struct lua_fiber *fiber = lua_fiber_of(fiber_in_scheduler(link));
        link = link->next;
        fiber->handle->state = HANDLE_GONE;
        fiber->handle->is_joinable = false;
        fiber->handle->fiber = NULL;
        delete_fiber(fiber);
    }
    while (runtime->spare_fibers.count > 0)
        delete_fiber(
            container_of(spares_take(&runtime->spare_fibers), struct lua_fiber, fiber.in_line));
    free(runtime->main.memory);
    runtime->main.memory = NULL;
    runtime->main.memory_size = 0;
    scheduler_reset(scheduler, running);
}

int life_close(lua_State *L)
{
    struct runtime *runtime = lua_touserdata(L, 1);
    size_t unfinished = runtime->scheduler.awaited_count;
    bool is_on_purpose = runtime->watch != NULL && runtime->watch->on_close(L, runtime);
    if (unfinished > 0 && !is_on_purpose && runtime_is_in_main(runtime)) {
        fprintf(stderr,
                "fiber: the Lua state is closing with %zu unfinished fiber%s; "
                "call fiber.run() first to let them finish\n",
                unfinished, unfinished == 1 ? "" : "s");
    }
    if (runtime_find(L) == runtime) {
        runtime_push_callback(L, runtime, "before_close");
        lua_pcall(L, 0, 0, 0);
    }
    runtime->is_closed = true;
    drop_fibers(runtime);
    return 0;
}

void life_open(lua_State *L, struct runtime *runtime)
{
    protect_push_body(L);
    runtime_keep(L, runtime, KEPT_BODY);
    runtime_push_function(L, runtime, conclude);
    runtime_keep(L, runtime, KEPT_CONCLUDE);
    push_trimmer(L, runtime);
    runtime_keep(L, runtime, KEPT_TRIMMER);
}

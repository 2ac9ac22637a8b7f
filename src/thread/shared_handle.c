#include "thread/shared_handle.h"

#include <stdlib.h>

/* A thread that keeps up with its peer lets that get this far ahead in the buffer. Else each
 * message would be a wait, and move the same cache lines to and fro. */
#define HEAD_START (3 * MILLISECOND / 1000)

struct shared_case;

struct shared_wait {
    struct remote_wait remote;
    struct shared_case *first;
    struct shared_case *last;
    atomic_bool is_claimed;
    /* Until this is set, the fiber's thread watches `is_claimed` itself and needs no notice. */
    atomic_bool is_parked;
    /* Written under the lock of the winner's channel. */
    struct shared_case *winner;
    enum shared_result result;
};

struct shared_case {
    struct shared_waiter waiter;
    struct shared_handle *handle;
    struct list in_handle;
    /* It stands for the case in the wait. Being in no waitq, its `in_queue` can list the winner. */
    struct waiter *local;
    struct shared_case *next;
    /* The `own_wait` of the first case. */
    struct shared_wait *wait;
    struct shared_wait own_wait;
};

static struct shared_case *case_at(struct list *link)
{
    return container_of(link, struct shared_case, waiter.link);
}

static void delete_case(struct shared_case *option)
{
    list_remove(&option->in_handle);
    message_release(option->waiter.message);
    free(option);
}

static void alert(struct inbox *inbox)
{
    inbox_alert(inbox);
    inbox_release(inbox);
}

static void unlock_and_alert(struct shared_channel *channel)
{
    struct inbox *inbox = channel->to_alert;
    if (unlikely(inbox != NULL))
        channel->to_alert = NULL;
    shared_channel_unlock(channel);
    if (unlikely(inbox != NULL))
        alert(inbox);
}

struct shared_channel *shared_handle_lock(const struct shared_handle *handle)
{
    shared_channel_lock(handle->reference.target);
    return handle->reference.target;
}

void shared_handle_unlock(struct shared_handle *handle)
{
    while (unlikely(!list_is_empty(&handle->won))) {
        struct shared_case *winner = case_at(list_shift(&handle->won));
        list_create(&winner->waiter.link);
        unlock_and_alert(handle->reference.target);
        wait_end(winner->local->fiber, WAIT_DONE);
        shared_channel_lock(handle->reference.target);
    }
    unlock_and_alert(handle->reference.target);
}

static void on_notice(struct inbox_message *notice)
{
    struct shared_handle *handle = container_of(notice, struct shared_handle, notice);
    shared_handle_lock(handle);
    shared_handle_unlock(handle);
}

static void on_won(struct shared_waiter *waiter, enum shared_result result)
{
    struct shared_case *option = container_of(waiter, struct shared_case, waiter);
    struct shared_handle *handle = option->handle;
    ASSERT(option->wait->winner == NULL);
    option->wait->winner = option;
    option->wait->result = result;
    if (!option->wait->is_parked)
        return;
    list_append(&handle->won, &waiter->link);
    struct shared_channel *channel = handle->reference.target;
    if (channel->to_alert != NULL)
        alert(channel->to_alert);
    channel->to_alert = handle->inbox;
    inbox_retain(handle->inbox);
    inbox_post_quietly(handle->inbox, &handle->notice);
}

static void unlink_cases(struct shared_wait *wait)
{
    for (struct shared_case *option = wait->first; option != NULL; option = option->next) {
        struct shared_channel *channel = shared_handle_lock(option->handle);
        list_remove(&option->waiter.link);
        list_create(&option->waiter.link);
        shared_channel_unlock(channel);
    }
}

/* Returns NULL, or the first case that need not wait and is not queued. */
static struct shared_case *enqueue_cases(struct shared_wait *wait)
{
    for (struct shared_case *option = wait->first; option != NULL; option = option->next) {
        struct shared_channel *channel = shared_handle_lock(option->handle);
        bool is_queued = shared_channel_enqueue(channel, &option->waiter);
        shared_channel_unlock(channel);
        if (!is_queued)
            return option;
    }
    return NULL;
}

/* For a wait that its own thread has claimed. Returns whether the case has won it. */
static bool try_case(struct shared_case *option)
{
    struct message **message = &option->waiter.message;
    bool is_writer = *message != NULL;
    struct shared_channel *channel = shared_handle_lock(option->handle);
    enum shared_result result =
        is_writer ? shared_channel_put(channel, *message) : shared_channel_get(channel, message);
    shared_handle_unlock(option->handle);
    if (result == SHARED_DONE && is_writer)
        *message = NULL;
    if (result != SHARED_MUST_WAIT)
        on_won(&option->waiter, result);
    return result != SHARED_MUST_WAIT;
}

static bool publish_cases(struct remote_wait *remote)
{
    struct shared_wait *wait = container_of(remote, struct shared_wait, remote);
    /* Another thread may have made a case ready since it was tried. */
    for (struct shared_case *ready; (ready = enqueue_cases(wait)) != NULL;) {
        if (atomic_exchange(&wait->is_claimed, true))
            return false;
        unlink_cases(wait);
        if (try_case(ready))
            return false;
        wait->is_claimed = false;
    }
    struct shared_handle *first = wait->first->handle;
    const struct shared_channel *channel = first->reference.target;
    if (channel->reference_count > 1 && spin_is_harmless(first->scheduler))
        spin_for(&first->spin, &wait->is_claimed, channel->capacity > 1 ? HEAD_START : 0);
    if (wait->is_claimed)
        return false;
    scheduler_loop(first->scheduler)->waits_for_peers++;
    wait->is_parked = true;
    return !wait->is_claimed;
}

static enum wait_status revoke_cases(struct remote_wait *remote, enum wait_status status)
{
    struct shared_wait *wait = container_of(remote, struct shared_wait, remote);
    wait->is_claimed = true;
    scheduler_loop(wait->first->handle->scheduler)->waits_for_peers -= wait->is_parked;
    unlink_cases(wait);
    struct shared_case *winner = wait->winner;
    if (winner != NULL) {
        status = wait->result == SHARED_DONE ? WAIT_DONE : WAIT_CLOSED;
        winner->local->fiber->wait.winner = winner->local;
        list_append(&winner->local->in_queue, &winner->waiter.link);
    }
    for (struct shared_case *option = wait->first, *next; option != NULL; option = next) {
        next = option->next;
        option->wait = NULL;
        if (option != winner)
            delete_case(option);
    }
    return status;
}

static bool publish_nothing(struct remote_wait *remote)
{
    (void)remote;
    return false;
}

static enum wait_status revoke_nothing(struct remote_wait *remote, enum wait_status status)
{
    (void)remote, (void)status;
    return WAIT_DONE;
}

static void add_case(struct shared_handle *handle, struct fiber *self, struct waiter *waiter,
                     struct message *offer, bool is_possible)
{
    static struct remote_wait out_of_memory = {publish_nothing, revoke_nothing};
    ASSERT(handle->inbox != NULL && self->wait.kind == NULL);
    struct remote_wait *remote = self->wait.remote;
    waiter->fiber = self;
    list_create(&waiter->in_queue);
    struct shared_case *option =
        is_possible && remote != &out_of_memory ? malloc(sizeof(*option)) : NULL;
    if (option == NULL) {
        message_release(offer);
        if (remote != NULL)
            remote->revoke(remote, WAIT_DONE);
        self->wait.remote = &out_of_memory;
        self->wait.winner = waiter;
        return;
    }
    struct shared_wait *wait =
        remote != NULL ? container_of(remote, struct shared_wait, remote) : &option->own_wait;
    *option = (struct shared_case){
        .waiter = {.is_claimed = &wait->is_claimed, .message = offer, .wake = on_won},
        .handle = handle,
        .local = waiter,
        .wait = wait,
        .own_wait = {.remote = {publish_cases, revoke_cases}, .first = option},
    };
    list_create(&option->waiter.link);
    list_append(&handle->cases, &option->in_handle);
    if (remote != NULL)
        wait->last->next = option;
    wait->last = option;
    self->wait.remote = &wait->remote;
}

void shared_handle_add_reader(struct shared_handle *handle, struct fiber *self,
                              struct waiter *waiter)
{
    add_case(handle, self, waiter, NULL, true);
}

void shared_handle_add_writer(struct shared_handle *handle, struct fiber *self,
                              struct waiter *waiter, struct message *offer)
{
    add_case(handle, self, waiter, offer, offer != NULL);
}

bool shared_handle_take_result(struct fiber *self, struct message **message)
{
    struct list *results = &self->wait.winner->in_queue;
    if (list_is_empty(results))
        return false;
    struct shared_case *winner = case_at(results->next);
    *message = winner->waiter.message;
    winner->waiter.message = NULL;
    delete_case(winner);
    return true;
}

bool shared_handle_connect(struct shared_handle *handle)
{
    if (handle->inbox == NULL)
        handle->inbox = inbox_acquire(scheduler_loop(handle->scheduler));
    return handle->inbox != NULL;
}

void shared_handle_share(struct shared_handle *handle, struct reference *reference,
                         struct shared_channel *holder)
{
    *reference = (struct reference){.target = handle->reference.target, .holder = holder};
    reference_create(reference);
}

struct shared_handle *shared_handle_new(struct scheduler *scheduler, struct shared_channel *channel)
{
    struct shared_handle *handle = malloc(sizeof(*handle));
    if (handle == NULL)
        return NULL;
    *handle = (struct shared_handle){
        .reference = {.target = channel},
        .scheduler = scheduler,
        .notice.deliver = on_notice,
    };
    list_create(&handle->cases);
    list_create(&handle->won);
    reference_create(&handle->reference);
    return handle;
}

void shared_handle_delete(struct shared_handle *handle)
{
    /* Withdrawing a wait deletes its cases, but for a winner, and so may change any of the list. */
    struct list won;
    list_create(&won);
    while (!list_is_empty(&handle->cases)) {
        struct list *link = list_shift(&handle->cases);
        struct shared_case *option = container_of(link, struct shared_case, in_handle);
        list_append(&won, link);
        if (option->wait != NULL)
            wait_withdraw(option->local->fiber);
    }
    for (struct list *link = won.next, *next; link != &won; link = next) {
        next = link->next;
        delete_case(container_of(link, struct shared_case, in_handle));
    }
    struct list garbage;
    list_create(&garbage);
    reference_drop(&handle->reference, &garbage);
    message_free_all(&garbage);
    if (handle->inbox != NULL) {
        inbox_recall(handle->inbox, &handle->notice);
        inbox_release(handle->inbox);
    }
    free(handle);
}

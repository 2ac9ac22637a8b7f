#include "thread/reference.h"

#include "thread/shared_channel.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct reference *reference_at(struct list *link)
{
    return container_of(link, struct reference, in_target);
}

static void link_to_target(struct reference *reference)
{
    if (reference->holder == NULL)
        list_prepend(&reference->target->references, &reference->in_target);
    else
        list_append(&reference->target->references, &reference->in_target);
}

void reference_create(struct reference *reference)
{
    pthread_mutex_lock(&lock);
    link_to_target(reference);
    reference->target->reference_count++;
    pthread_mutex_unlock(&lock);
}

static bool has_unheld_reference(struct shared_channel *channel)
{
    return channel->reference_count > 0 && reference_at(channel->references.next)->holder == NULL;
}

/* Rises whenever a chain of holders may have been broken. */
static uint64_t generation = 1;

/* A channel that none holds and that leads to this one, if one is known without a search. */
static struct shared_channel *find_anchor(struct shared_channel *channel)
{
    if (has_unheld_reference(channel))
        return channel;
    bool is_known = channel->anchored_in == generation && has_unheld_reference(channel->anchor);
    return is_known ? channel->anchor : NULL;
}

/* Searches the holders breadth first. Those on the way remember the result, or each link of a long
 * chain would search all of it again. */
static bool is_reachable(struct shared_channel *start)
{
    static uint64_t search;
    struct shared_channel *last = start;
    start->last_search = ++search;
    start->next_in_search = start->found_from = NULL;
    if (has_unheld_reference(start))
        return true;
    for (struct shared_channel *channel = start; channel != NULL;
         channel = channel->next_in_search) {
        list_each (link, &channel->references) {
            struct shared_channel *holder = reference_at(link)->holder;
            struct shared_channel *anchor = find_anchor(holder);
            if (anchor != NULL) {
                for (; channel != NULL; channel = channel->found_from) {
                    channel->anchor = anchor;
                    channel->anchored_in = generation;
                }
                return true;
            }
            if (holder->last_search == search)
                continue;
            holder->last_search = search;
            holder->next_in_search = NULL;
            holder->found_from = channel;
            last = last->next_in_search = holder;
        }
    }
    return false;
}

/* The messages outlive the channel, so they must stop naming it as their holder. */
static void discard_buffer(struct shared_channel *channel, struct list *garbage)
{
    list_each (link, &channel->buffer) {
        struct message *message = message_at(link);
        for (uint32_t i = 0; i < message->reference_count; i++) {
            list_remove(&message->references[i].in_target);
            message->references[i].holder = NULL;
            link_to_target(&message->references[i]);
        }
    }
    list_append_all(garbage, &channel->buffer);
}

void reference_drop(struct reference *reference, struct list *garbage)
{
    struct shared_channel *channel = reference->target;
    pthread_mutex_lock(&lock);
    list_remove(&reference->in_target);
    size_t left = --channel->reference_count;
    generation += reference->holder != NULL;
    if (!is_reachable(channel)) {
        generation++;
        discard_buffer(channel, garbage);
    }
    pthread_mutex_unlock(&lock);
    if (left == 0)
        shared_channel_delete(channel);
}

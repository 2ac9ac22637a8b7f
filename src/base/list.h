/* Intrusive circular list. A head and a link have the same type. */
#pragma once

#include "base/base.h"

struct list {
    struct list *next;
    struct list *prev;
};

/* The body must not remove `link`. */
#define list_each(link, head) \
    for (struct list * (link) = (head)->next; (link) != (head); (link) = (link)->next)

static inline void list_create(struct list *head)
{
    head->next = head;
    head->prev = head;
}

static inline bool list_is_empty(const struct list *head)
{
    return head->next == head;
}

static inline void list_insert(struct list *link, struct list *prev, struct list *next)
{
    link->prev = prev;
    link->next = next;
    prev->next = link;
    next->prev = link;
}

static inline void list_append(struct list *head, struct list *link)
{
    list_insert(link, head->prev, head);
}

static inline void list_prepend(struct list *head, struct list *link)
{
    list_insert(link, head, head->next);
}

/* Moves all links of `source` to the end of `head`. */
static inline void list_append_all(struct list *head, struct list *source)
{
    if (list_is_empty(source))
        return;
    source->next->prev = head->prev;
    head->prev->next = source->next;
    source->prev->next = head;
    head->prev = source->prev;
    list_create(source);
}

/* Leaves `link` dangling: it must be inserted again before it is removed again. */
static inline void list_remove(struct list *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
}

/* Removes and returns the first link of a list that is not empty. */
static inline struct list *list_shift(struct list *head)
{
    struct list *first = head->next;
    head->next = first->next;
    first->next->prev = head;
    return first;
}
